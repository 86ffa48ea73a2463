"""A worker's brokers and databases, and how the watchdog can probe each with no secret copied.

A probe of a server that is not there would hold every heal. So a host counts only if it is a
service of the project, or a name that can be looked up from outside it.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from stalldog_agent.urls import as_postgres_url, as_redis_url
from stalldog_agent.values import ConfigError

from .project import Project, Service

_PORTS = {"redis": 6379, "postgres": 5432, "rabbitmq": 5672, "mysql": 3306, "mongo": 27017}
_NAMES = {
    "redis": "redis|valkey|keydb|dragonfly",
    "postgres": "postgres|postgis|pgvecto|timescale|pgautoupgrade",
    "rabbitmq": "rabbitmq|(py)?amqp",
    "mysql": "mysql|mariadb",
    "mongo": "mongo",
}
_TOOLS = re.compile("exporter|commander|insight|express|admin|backup|sentinel|postgrest|srv|http")
_URL = re.compile(
    r"(?P<scheme>[\w+]+)://(?:(?P<user>[^:@/?]*)(?::(?P<password>[^?]*))?@)?"
    r"(?P<host>[\w.-]+)(?::(?P<port>\d{1,5}))?(?P<path>/[\w.%/-]*)?(?P<query>\?[^@]*)?"
)
_HOST = re.compile(r"(?P<host>[\w.-]+)(?::(?P<port>\d{1,5}))?")
_LOGIN = re.compile(r"(?i)(redis|valkey|broker).*(pass|auth|user|tls|ssl|sentinel|cluster)")
_PARSERS = {"redis": as_redis_url, "postgres": as_postgres_url}


class Server(NamedTuple):
    kind: str
    host: str
    port: int
    service: Service | None
    url: str | None = None
    """For a probe that logs in, as it is to be written. Without one, only the port is probed."""


def kind_of(service: Service) -> str | None:
    return _kind(service.image_name.rpartition("/")[2])


def find_servers(project: Project, worker: Service) -> list[Server]:
    """The likeliest broker comes first."""
    networks = project.network_owner(worker).networks
    found: dict[object, Server] = {}
    for server in _mentioned(project, worker):
        if server.service:
            reached = bool({*networks} & {*server.service.networks})
        else:
            elsewhere = any(project.network(name).get("external") for name in networks)
            local = re.fullmatch(r"localhost|127\..*|0\.0\.0\.0", server.host)
            reached = not local and ("." in server.host or elsewhere)
        key = server.service.name if server.service else (server.host, server.port)
        if reached and 0 < server.port < 2**16 and not (key in found and found[key].url):
            found[key] = server if server.url else found.get(key, server)
    return list(found.values())


def _mentioned(project: Project, worker: Service) -> Iterator[Server]:
    variables = worker.variables
    by_use = sorted(variables, key=lambda it: (not re.search("BROKER|QUEUE", it), "CACHE" in it))
    arguments = [("", word.strip("'\"")) for word in re.findall(r"\w+://\S+", worker.command)]
    for name, value in [*arguments, *((name, variables[name]) for name in by_use)]:
        if (url := _URL.fullmatch(value)) and (kind := _kind(url["scheme"])):
            secure = url["scheme"].endswith("amqps")
            port = int(url["port"] or (5671 if secure else _PORTS[kind]))
            server = Server(kind, url["host"], port, project.at(url["host"]))
            yield server._replace(url=_reusable(project, worker, server, name, url))
        elif re.search("HOST(NAME)?$", name) and (host := _HOST.fullmatch(value)):
            service = project.at(host["host"])
            if kind := kind_of(service) if service else _kind(name.lower()):
                stated = host["port"] or variables.get(re.sub("HOST(NAME)?$", "PORT", name), "")
                port = int(stated) if stated.isdecimal() else _port_of(service, kind)
                yield _by_host(worker, Server(kind, host["host"], port, service))
    for name in worker.spec.get("depends_on", {}):
        if (service := project.at(name)) and (kind := kind_of(service)):
            yield _by_host(worker, Server(kind, name, _port_of(service, kind), service))


def _kind(text: str) -> str | None:
    kinds = (kind for kind, names in _NAMES.items() if re.search(names, text))
    return None if _TOOLS.search(text) else next(kinds, None)


def _port_of(service: Service | None, kind: str) -> int:
    said = f"{service.command} {service.variables}" if service else ""
    stated = re.search(r"(?:--port|\s-p|\sport|PGPORT|PORT_NUMBER)[\s=:']+(\d{2,5})\b", said)
    return int(stated[1]) if stated else _PORTS[kind]


def _by_host(worker: Service, server: Server) -> Server:
    if server.kind == "redis" and server.service and not _may_need_login(worker, server):
        return server._replace(url=f"redis://{server.host}:{server.port}")
    return server


def _may_need_login(worker: Service, server: Server) -> bool:
    if server.service and re.search(r"(?i)pass|acl|tls|\.conf|cluster", server.service.command):
        return True
    variables = {**worker.variables, **(server.service.variables if server.service else {})}
    set_names = [name for name, value in variables.items() if value.lower() not in ("", "false")]
    return any(map(_LOGIN.search, set_names))


def _reusable(
    project: Project, worker: Service, server: Server, name: str, url: re.Match[str]
) -> str | None:
    """The URL with its password left to Compose, which has it in a variable."""
    try:
        _PARSERS[server.kind](url[0])
    except (KeyError, ConfigError):
        return None
    scheme, user, password, _, _, path, query = url.groups("")
    address = f"{server.host}:{server.port}"
    if not password:
        is_open = scheme == "redis" and not (user or query or _may_need_login(worker, server))
        return f"redis://{address}{path}" if is_open else None
    if not name or re.search("cert|key|file|_ca", query):  # The watchdog lacks the app's files.
        return None
    references = _references(project, worker, name)
    if url[0] in references:
        return references[url[0]]
    if password not in references or not re.fullmatch(r"(\?sslmode=[\w-]+)?", query):
        return None
    user, database = (references.get(it, it.replace("$", "$$")) for it in (user, path[1:]))
    return f"{scheme}://{user}:{references[password]}@{address}/{database}{query}"


def _references(project: Project, worker: Service, name: str) -> dict[str, str]:
    """By its value, each `${VARIABLE}` that may have gone into this one."""
    names = [*re.findall(r"\$\{?(\w+)", worker.written.get(name) or ""), name]
    names = [it for it in names if it.isidentifier()]
    values = project.compose.interpolate("\0".join(f"${{{it}:-}}" for it in names)) or ""
    return {
        value: f"${{{it}}}" for it, value in zip(names, values.split("\0"), strict=False) if value
    }
