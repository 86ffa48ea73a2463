"""`--target`: replicas known only by address. No socket is needed, and none can be restarted."""

import asyncio
import socket
from collections.abc import Callable, Sequence
from urllib.parse import urlsplit

from ..background import in_thread
from ..config import Target
from ..decide.facts import Endpoint, Replica
from . import Runtime


class Targets(Runtime):
    name = "--target"
    can_restart = False

    def __init__(
        self, targets: Sequence[Target], clock: Callable[[], float], wake: Callable[[], object]
    ) -> None:
        super().__init__(clock, wake)
        self._found: dict[Target, list[Replica]] = {target: [] for target in targets}
        self._problems: dict[Target, str] = {}
        self._lookups: dict[Target, asyncio.Task[None]] = {}

    async def refresh(self) -> None:
        for target in self._found:
            if target not in self._lookups or self._lookups[target].done():
                self._lookups[target] = asyncio.create_task(self._look_up(target))
        # One name whose look-up hangs must not keep the others from being looked up again.
        await asyncio.wait(self._lookups.values(), timeout=1)

    async def _look_up(self, target: Target) -> None:
        url = urlsplit(target.url)
        port = url.port or (443 if url.scheme == "https" else 80)
        try:
            addresses = await in_thread(lambda: _addresses(url.hostname or "", port))
            self._problems.pop(target, None)
        except OSError as error:
            addresses = []
            self._problems[target] = f"{url.hostname} has no address ({error.strerror})"
        self._found[target] = [
            Replica(
                key=f"{target.service}@{address}:{port}",
                service=target.service,
                name=f"{address}:{port}",
                endpoint=Endpoint(target.url, address, port),
                seen_at=self._clock(),
                cannot_restart="the watchdog has no Docker socket through which to restart it",
            )
            for address in addresses
        ]
        self.replicas = {it.key: it for found in self._found.values() for it in found}
        self.problem = "; ".join(self._problems.values()) or None

    async def close(self) -> None:
        for lookup in self._lookups.values():
            lookup.cancel()


def _addresses(host: str, port: int) -> list[str]:
    """Of one IP version only: a replica with an address of each is still one replica."""
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    preferred = [it for it in found if it[0] == socket.AF_INET] or found
    return sorted({str(it[4][0]) for it in preferred})
