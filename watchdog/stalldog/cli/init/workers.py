"""Which services are workers, and in what language. A wrong guess costs an alert, never a heal."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from stalldog_agent.values import ConfigError

from .project import Project, Service
from .servers import kind_of


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z0-9])(?:{pattern})(?![a-z])", re.IGNORECASE)


_LIBRARY_COMMAND = _words(
    r"celery\s(?:[^;&|\n]*\s)?(?:worker|multi)|rq\s+worker|rqworker|(?:run)?dramatiq|stalldog-worker"
)
_WORKER = _words(r"\w*workers?|consumers?|celeryd?|rq|bull(?:mq)?|queues?|jobs|async")
_WORKER_IN_A_COMMAND = _words(r"\w*workers?|consumers?")
_NO_WORKER = _words(r"\w*beat|flower|migrat(?:e|or|ions?)|init|setup|seed|tests?")
_TOOL = _words(r"flower|scheduler|cron|runners?|exporter|monitor|\w*board|arena|ui|producer|nginx")
_ANOTHER_PROGRAM = _words(
    r"\w*beat|flower|scheduler|migrate|chown|mkdir|gunicorn|uvicorn|granian|uwsgi|daphne"
)
_FLAG = re.compile(r"(?<!\S)-\S+")
_ROLE = re.compile(r"(\w+_)?(MODE|ROLE|TYPE|PROCESS)")
_ALL_IN_ONE = re.compile(r"(^|/)(paperless-ngx|immich-server|outline)$")
"""Images that run their worker beside their web server, with nothing in Compose to show it."""

_COMMANDS = {
    "Python": _words(r"python[\d.]*|celery|rq|rqworker|(?:run)?dramatiq|uv|poetry"),
    "Node": _words(r"node|npm|npx|pnpm|yarn|pm2|tsx|nest"),
    "Bun": _words("bunx?"),
}
_IMAGES = {
    "Python": _words("python|superset|airflow|dify|plane|netbox|redash|goauthentik|paperless"),
    "Node": _words("node|n8n|langfuse|twenty|novu|immich|outline"),
    "Bun": _words("bun"),
}
_VARIABLES = {"Python": "PYTHON_VERSION", "Node": "NODE_VERSION", "Bun": "BUN_INSTALL_BIN"}
_OTHER_LANGUAGE = _words(r"sidekiq|bundle|rails|rake|php|artisan|java|dotnet")


class Worker(NamedTuple):
    service: Service
    found_by: str
    languages: list[str]
    """Empty if nothing tells."""


def find_workers(project: Project, named: Sequence[str]) -> tuple[list[Worker], dict[str, str]]:
    """Also returns why each service that looks like a worker is passed over."""
    workers, passed_over = [], {}
    for name, service in project.services.items():
        sign = ("--service" if name in named else None) if named else _sign(service)
        if sign is None:
            continue
        if obstacle := _out_of_reach(project, service):
            if named:
                raise ConfigError(f"--service: {name} cannot be watched, since {obstacle}")
            passed_over[name] = obstacle
        elif not named and (doubt := _doubt(project, service)):
            passed_over[name] = doubt
        else:
            workers.append(Worker(service, sign, _languages(service)))
    if not workers:
        names = [
            f"{it} ({passed_over[it]})" if it in passed_over else it for it in project.services
        ]
        among = ", ".join(names) or "no services"
        raise ConfigError(f"found no worker among {among}; name one with --service NAME")
    return workers, passed_over


def _sign(service: Service) -> str | None:
    if _LIBRARY_COMMAND.search(service.command):
        return "command"
    arguments, image = _FLAG.sub("", service.command), service.image_name.rpartition("/")[2]
    roles = " ".join(value for name, value in service.variables.items() if _ROLE.fullmatch(name))
    if kind_of(service) or _NO_WORKER.search(service.name):
        return None
    if _ALL_IN_ONE.search(service.image_name):
        return "image"
    # A script may migrate first, or start a server too, and then run the worker.
    steps = [it for it in re.split(r"[;&|\n]+", arguments) if not _ANOTHER_PROGRAM.search(it)]
    if any(map(_WORKER_IN_A_COMMAND.search, steps)):
        return "command"
    if re.search(r"(?i)(?<!\S)(celery[-_])?worker(?!\S)", roles):
        return "variables"
    if not steps or _ANOTHER_PROGRAM.search(roles) or _TOOL.search(f"{service.name} {image}"):
        return None
    return "name" if _WORKER.search(service.name) else "image" if _WORKER.search(image) else None


def _out_of_reach(project: Project, service: Service) -> str | None:
    mode = project.network_owner(service).spec.get("network_mode", "host")
    return None if mode == "host" else f"with network_mode {mode} it has no name to be reached by"


def _doubt(project: Project, service: Service) -> str | None:
    waits = [
        it.spec.get("depends_on", {}).get(service.name, {}) for it in project.services.values()
    ]
    if any(wait.get("condition") == "service_completed_successfully" for wait in waits):
        return "another service waits for it to end"
    if re.search(r"\s--burst\b", service.command):
        return "it ends when its queue is empty"
    if service.spec.get("restart") == "no" and not _LIBRARY_COMMAND.search(service.command):
        return "its restart policy is no, as for a job that runs once"
    if not service.active:
        return f"its profile {service.spec['profiles'][0]} is off"
    if 0 in (service.spec.get("scale"), service.spec.get("deploy", {}).get("replicas")):
        return "it has no replicas"
    if _OTHER_LANGUAGE.search(service.command) and not _languages(service):
        return "it seems to run on neither Python, Node nor Bun"
    return None


def _languages(service: Service) -> list[str]:
    """One too many does no harm, since the agent sleeps where there is no worker."""
    bases = " ".join(re.findall(r"(?im)^FROM .*", service.dockerfile))
    return [
        name
        for name, variable in _VARIABLES.items()
        if variable in service.variables or _COMMANDS[name].search(service.command)
    ] or [name for name, words in _IMAGES.items() if words.search(bases or service.image_name)]
