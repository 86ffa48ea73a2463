"""The override. None of the app's services waits for anything of ours, or fails without it."""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import count

import yaml

from stalldog_agent.contract import DEFAULT_PORT, PORTS_TRIED
from stalldog_agent.urls import WATCHDOG_PORT
from stalldog_agent.values import ConfigError

from .compose import OVERRIDE, Json
from .image import build_context
from .project import OUR_LABEL, Project, Service
from .servers import Server, find_servers
from .variables import prefixed
from .workers import Worker

FOLDER = ".stalldog"
_AGENT = "/stalldog"
_LOADER = "/stalldog-loader/attach.cjs"
_ATTACH = {
    "Python": ("PYTHONPATH", f"{_AGENT}/python"),
    "Node": ("NODE_OPTIONS", f"--require {_LOADER}"),
    "Bun": ("BUN_OPTIONS", f"--preload={_LOADER}"),
}
# Node does not start if a file in --require is missing. This one comes with the override itself.
_LOADER_TEXT = f"""\
try {{
  require("{_AGENT}/node/attach.cjs");
}} catch (error) {{
  console.error("stalldog: no worker is watched: the agent is missing from {_AGENT}");
}}
"""
_PORTS_EACH = 100
"""Further processes of a container take the ports after the first."""
_THE_HOST = "host.docker.internal"
_COMPOSE = "docker compose -p ${COMPOSE_PROJECT_NAME}"
"""With a project's name and no file, Compose finds the containers from any folder."""
_FROM_THE_OPERATOR = ["APPRISE", "WEBHOOK", "ALERTMANAGER", "TOKEN", "PAGE_URL"]


@dataclass
class Attachment:
    worker: Worker
    servers: list[Server]
    port: int
    restart: str = ""
    attached: bool = False
    notes: list[str] = field(default_factory=list)


class Override:
    def __init__(self, project: Project, workers: list[Worker], image: str | None) -> None:
        self._project = project
        self._document: Json = {"services": {}}
        self._ports: set[tuple[str, int]] = set()
        self.files: dict[str, str | bytes] = {}
        self.notes: list[str] = []
        hosts = set[str]().union(*(it.host_names for it in project.services.values()))
        self.watchdog = _free("stalldog" if "watchdog" in hosts else "watchdog", hosts)
        self._volume = self._add("volumes", "stalldog-agent", {})
        # Any other port on the host may be taken, and that would stop the whole `up`.
        on_host = any(self._place(it.service) == _THE_HOST for it in workers)
        self._host_port = self._free_port(_THE_HOST, WATCHDOG_PORT + 1000) if on_host else None
        self.attachments = [self._attach(worker) for worker in workers]
        if not any(it.attached for it in self.attachments):
            why = " ".join(self.attachments[0].notes)
            raise ConfigError(f"cannot attach {workers[0].service.name}. {why}")
        self._document["services"][self.watchdog] = self._image(image) | self._watchdog()
        servers = [server for it in self.attachments for server in it.servers]
        if any(it.kind == "redis" and not it.service for it in servers):
            # Another stack may use that Redis too, and must not get this one's orders.
            for settings in self._document["services"].values():
                settings["environment"]["WATCHDOG_NAMESPACE"] = "stalldog-${COMPOSE_PROJECT_NAME}"
        self.files[OVERRIDE] = yaml.safe_dump(self._document, sort_keys=False, width=1000)

    def _add(self, section: str, wanted: str, settings: Json) -> str:
        name = _free(wanted, self._project.document.get(section) or {})
        self._document.setdefault(section, {})[name] = settings
        return name

    def _place(self, service: Service) -> str:
        """The name by which the watchdog reaches it."""
        owner = self._project.network_owner(service)
        return _THE_HOST if owner.spec.get("network_mode") == "host" else owner.name

    def _free_port(self, place: str, first: int) -> int:
        taken = {port for other, port in self._ports if other == place}
        for service in self._project.services.values():
            if place in (_THE_HOST, self._place(service)):
                taken |= service.numbers
        ports = count(first, _PORTS_EACH)
        port = next(it for it in ports if taken.isdisjoint(range(it, it + PORTS_TRIED)))
        self._ports.add((place, port))
        return port

    def _attach(self, worker: Worker) -> Attachment:
        project, service, place = self._project, worker.service, self._place(worker.service)
        stated = service.variables.get("WATCHDOG_HEALTH_PORT", "")
        port = int(stated) if stated.isdecimal() else self._free_port(place, DEFAULT_PORT)
        attachment = Attachment(worker, find_servers(project, service), port)
        address = f"{self.watchdog}:{WATCHDOG_PORT}"
        if place == _THE_HOST:
            address = f"127.0.0.1:{self._host_port}"
            attachment.notes.append(f"It shares the host's network, so port {port} opens there.")
        variables = {
            "WATCHDOG_URL": f"http://{address}",
            "WATCHDOG_TOKEN": "${WATCHDOG_TOKEN:-}",
            "WATCHDOG_SERVICE": service.name,
            "WATCHDOG_HEALTH_PORT": str(port),
        }
        grace = service.spec.get("stop_grace_period", "0s")
        if grace != "0s" and "WATCHDOG_STOP_GRACE" not in service.variables:
            variables["WATCHDOG_STOP_GRACE"] = grace
        settings: Json = {
            "environment": variables,
            "volumes": [f"{self._volume}:{_AGENT}:ro,nocopy"],
        }
        self._load_agent(attachment, settings)
        self._keep_restarting(attachment, settings)
        for other in project.services.values():
            if other is not service and project.network_owner(other) is service:
                attachment.notes.append(
                    f"A heal leaves {other.name} with no network until it restarts."
                )
        self._document["services"][service.name] = settings
        return attachment

    def _load_agent(self, attachment: Attachment, settings: Json) -> None:
        service, unknown = attachment.worker.service, []
        for language in attachment.worker.languages or _ATTACH:
            name, ours = _ATTACH[language]
            text, note = prefixed(self._project, service, name, ours)
            attachment.notes += [note] if note else []
            if text:
                settings["environment"][name], attachment.attached = text, True
                unknown += [name] if service.image is None and name not in service.variables else []
        if unknown:
            attachment.notes.append(
                f"Could not inspect its image. If that sets {' or '.join(unknown)}, the override "
                "replaces the value. Put that value in the service's environment, or pull or build "
                "the image, and run init again."
            )
        if not settings["environment"].keys() & {"NODE_OPTIONS", "BUN_OPTIONS"}:
            return
        if service.spec.get("read_only"):  # Compose can only mount a file there.
            self.files[f"{FOLDER}/attach.cjs"] = _LOADER_TEXT
            config = self._add("configs", "stalldog-loader-file", {"file": f"{FOLDER}/attach.cjs"})
        else:
            # In a volume, it outlives a container that another tool than Compose replaces.
            config = self._add("configs", "stalldog-loader", {"content": _LOADER_TEXT})
            volume = self._add("volumes", f"stalldog-loader-{service.name}", {})
            settings["volumes"].append(f"{volume}:{_LOADER.rpartition('/')[0]}")
        settings["configs"] = [{"source": config, "target": _LOADER}]

    def _keep_restarting(self, attachment: Attachment, settings: Json) -> None:
        """With no socket, the watchdog cannot see that a replica would stay down after its exit."""
        spec = attachment.worker.service.spec
        if deployed := spec.get("deploy", {}).get("restart_policy"):  # It wins over `restart`.
            policy = deployed.get("condition", "none")
            policy += f":{deployed['max_attempts']}" if deployed.get("max_attempts") else ""
            mended: Json = {
                "deploy": {"restart_policy": {"condition": "on-failure", "max_attempts": 0}}
            }
        else:
            policy, mended = spec.get("restart", "none"), {"restart": "on-failure"}
        attachment.restart = policy
        if policy not in ("always", "any", "unless-stopped", "on-failure"):
            settings |= mended
            attachment.restart = "on-failure"
            attachment.notes.append(
                f"Its restart policy is {policy}, so a self-exit could leave it down. "
                "The override makes that on-failure."
            )

    def _image(self, image: str | None) -> Json:
        if image:
            return {"image": image}
        image, files = build_context()
        self.files |= {f"{FOLDER}/{name}": content for name, content in files.items()}
        return {"image": image, "build": FOLDER, "pull_policy": "never"}

    def _watchdog(self) -> Json:
        watched = [it for it in self.attachments if it.attached]
        targets = [
            f"{it.worker.service.name}=http://{self._place(it.worker.service)}:{it.port}/health"
            for it in watched
        ]
        own = [setting for it in watched for setting in _probes(it)]
        for service in (it.worker.service for it in watched):
            if self._place(service) != service.name:  # Its address is another container's.
                own.append(f"{service.name}.restart_command={_COMPOSE} restart {service.name}")
        variables = {
            "WATCHDOG_MODE": "alert-only",
            "WATCHDOG_LISTEN": f"0.0.0.0:{WATCHDOG_PORT}",
            "WATCHDOG_TARGET": " ".join(targets),
            "WATCHDOG_SERVICES": " ".join(own),
            "WATCHDOG_EXEC_PREFIX": f"{_COMPOSE} exec {self.watchdog}",
            **{f"WATCHDOG_{name}": f"${{WATCHDOG_{name}:-}}" for name in _FROM_THE_OPERATOR},
        }
        networks, state = self._networks(watched), self._add("volumes", "stalldog-state", {})
        settings: Json = {
            # Docker fills the volume from the image only once. This brings it up to this release.
            "command": ["sh", "-c", f"stalldog agent {_AGENT}; exec stalldog run"],
            "restart": "unless-stopped",
            "read_only": True,
            "cap_drop": ["ALL"],
            "security_opt": ["no-new-privileges:true"],
            "labels": {OUR_LABEL: "true"},
            "environment": variables,
            "volumes": [f"{self._volume}:{_AGENT}", f"{state}:/state"],
            "ports": [f"127.0.0.1:{self._host_port or '${STALLDOG_PAGE_PORT:-}'}:{WATCHDOG_PORT}"],
            "networks": networks,
            "depends_on": self._start_after(watched, networks),
            "extra_hosts": self._extra_hosts(watched),
        }
        return {key: value for key, value in settings.items() if value}

    def _networks(self, watched: list[Attachment]) -> list[str]:
        """As few as will do. On another project's network, names may be that project's too."""
        project, joined = self._project, list[str]()
        for attachment in watched:
            own = project.network_owner(attachment.worker.service).networks
            own.sort(key=lambda name: bool(project.network(name).get("external")))
            for server in attachment.servers:
                if server.service:
                    ways = [name for name in own if name in server.service.networks]
                    joined += [] if {*ways} & {*joined} else ways[:1]
                elif "." not in server.host or all(map(self._is_closed, joined)):
                    joined += [name for name in own if not self._is_closed(name)]
            joined += [] if {*own} & {*joined} else own[:1]
        if all(map(self._is_closed, joined)):
            joined.append(self._add("networks", "stalldog", {}))
            self.notes.append(
                f"It has a network of its own, {joined[-1]}, by which alerts get out."
            )
        return list(dict.fromkeys(joined))

    def _is_closed(self, network: str) -> bool:
        return bool(self._project.network(network).get("internal"))

    def _start_after(self, watched: list[Attachment], networks: list[str]) -> list[str]:
        """It is not to begin with an outage alert, nor to take an address that is spoken for."""
        names = {server.service.name for it in watched for server in it.servers if server.service}
        for service in self._project.services.values():
            places = [service.spec.get("networks", {}).get(name) or {} for name in networks]
            if service.active and any("ipv4_address" in place for place in places):
                names.add(service.name)
        return sorted(names)

    def _extra_hosts(self, watched: list[Attachment]) -> list[str]:
        hosts = {server.host for it in watched for server in it.servers}
        entries = [
            entry for it in watched for entry in it.worker.service.spec.get("extra_hosts", ())
        ]
        needed = {it for it in entries if it.replace("=", ":").partition(":")[0] in hosts}
        return sorted(needed | ({f"{_THE_HOST}=host-gateway"} if self._host_port else set()))


def _probes(attachment: Attachment) -> list[str]:
    """A service has one Redis and one Postgres. Any more are probed by their ports."""
    settings, ports = dict[str, str](), []
    for server in attachment.servers:
        if server.url and server.kind not in settings:
            settings[server.kind] = server.url
        else:
            ports.append(f"tcp://{server.host}:{server.port}")
    settings |= {"depends": ",".join(ports)} if ports else {}
    return [f"{attachment.worker.service.name}.{key}={value}" for key, value in settings.items()]


def _free(wanted: str, taken: Collection[str]) -> str:
    names = (wanted if number == 1 else f"{wanted}-{number}" for number in count(1))
    return next(name for name in names if name not in taken)
