"""What a watchdog with no socket can learn from where it runs, and from DNS. Look-ups block."""

import os
import re
import socket
from contextlib import suppress
from functools import cache
from pathlib import Path

_SWARM_TASK = re.compile(r"(.+)\.(\d+|[a-z0-9]{25})\.[a-z0-9]{25}")
"""The service, the slot or the node, and the task."""
_SERVICE_IN_NAMESPACE = re.compile(r"[^.]+\.([^.]+)(\.svc(\..*)?)?|.*\.([^.]+)\.svc(\..*)?")


def in_a_pod() -> bool:
    return bool(os.environ.get("KUBERNETES_SERVICE_HOST"))


def in_a_container() -> bool:
    return any(map(os.path.exists, ("/.dockerenv", "/run/.containerenv")))


def engine_program() -> str:
    """Of the engine that runs this container."""
    return "podman" if os.path.exists("/run/.containerenv") else "docker"


@cache
def _own_namespace() -> str | None:
    """With no token mounted, only a pod's first search domain names its namespace."""
    with suppress(OSError):
        own = re.search(r"(?m)^search +([^. ]+)\.svc\.", Path("/etc/resolv.conf").read_text())
        return own[1] if own else None
    return None


def kubectl(verb: str, host: str = "") -> tuple[str, ...]:
    """For the pods behind that host name, or else for the watchdog's own namespace."""
    named = _SERVICE_IN_NAMESPACE.fullmatch(host)
    namespace = (named[1] or named[4]) if named else _own_namespace()
    return ("kubectl", *(("-n", namespace) if namespace else ()), *verb.split())


def swarm_service(container: str) -> str | None:
    task = _SWARM_TASK.fullmatch(container)
    return task[1] if task else None


def addresses_of(host: str) -> list[str]:
    """Of one IP version only: a replica with an address of each is still one replica."""
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    preferred = [entry for entry in found if entry[0] == socket.AF_INET] or found
    return sorted({str(entry[4][0]) for entry in preferred})


def _leads_to(name: str, address: str) -> bool:
    try:
        return address in addresses_of(name)
    except (OSError, UnicodeError):
        return False


def container_at(address: str, believed: str | None = None) -> str | None:
    """The engine answers `CONTAINER.NETWORK`, and either part may hold dots."""
    try:
        whole = socket.gethostbyaddr(address)[0]
    except (OSError, UnicodeError):
        return None
    if believed and whole.startswith(believed + "."):
        return believed
    # The longest first, since a shorter one may be the service's name, which leads there too.
    names = [whole[:end] for end, sign in enumerate(whole) if sign == "."]
    return next((name for name in reversed(names) if _leads_to(name, address)), None)
