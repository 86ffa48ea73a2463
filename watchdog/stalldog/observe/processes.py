"""The further worker processes at one address. Each has taken a later port, and is a replica too.

They name one another's ports, so no other program's port is asked. Only where none of them is known
does the watchdog try the few ports after the first.
"""

from collections.abc import Iterable, Iterator
from urllib.parse import urlsplit

from msgspec.structs import replace

from stalldog_agent.contract import PORTS_TRIED, Health

from ..decide.facts import Endpoint, Replica, ServiceLimits, Trouble
from .health import Answer

_PORTS_SEARCHED = 3


class Processes:
    def __init__(self, limits: ServiceLimits) -> None:
        self._limits = limits
        self._open_at: dict[str, dict[int, float]] = {}
        """By a runtime's key: when each port of an agent was last known to be open."""
        self._search_at: dict[str, float] = {}

    def of_all(self, found: list[Replica], now: float) -> list[Replica]:
        """A closed port is kept for `start_grace`, in which its process may be replaced."""
        keys = {replica.key for replica in found}
        self._open_at = {key: it for key, it in self._open_at.items() if key in keys}
        self._search_at = {key: it for key, it in self._search_at.items() if key in keys}
        taken = {(it.endpoint.address, it.endpoint.port) for it in found if it.endpoint}
        return [process for whole in found for process in self._of(whole, taken, now)]

    def note(self, whole: Replica, asked: Endpoint, answer: Answer, at: float) -> bool:
        """Returns whether it has learned of a port after the first."""
        first = whole.endpoint.port if whole.endpoint else 0
        before = {first, *self._open_at.get(whole.key, ())}
        if isinstance(answer, Health):
            self._search_at.pop(whole.key, None)
            if answer.replica.first_port == first:
                near = (it for it in answer.replica.neighbours if 0 <= it - first < PORTS_TRIED)
                ports = dict.fromkeys((asked.port, *near), at)
                self._open_at.setdefault(whole.key, {}).update(ports)
        elif answer[0] is not Trouble.REFUSED and asked.port in self._open_at.get(whole.key, ()):
            self._open_at[whole.key][asked.port] = at
        return not before.issuperset(self._open_at.get(whole.key, ()))

    def to_search(self, replica: Replica, trouble: Trouble, now: float) -> Iterable[Endpoint]:
        """The app may have the first port itself, or the process that had it may have gone."""
        endpoint, every_s = replica.endpoint, self._grace_s(replica) / 3
        if not endpoint or replica.pid or replica.one_of_several or replica.part_of:
            return ()
        due_at = {Trouble.NOT_CONTRACT: now, Trouble.REFUSED: now + every_s}.get(trouble)
        if due_at is None or now < self._search_at.setdefault(replica.key, due_at):
            return ()
        self._search_at[replica.key] = now + every_s
        ports = range(endpoint.port + 1, 65536)[:_PORTS_SEARCHED]
        return [_at_port(endpoint, port) for port in ports]

    def _of(self, whole: Replica, taken: set[tuple[str, int]], now: float) -> Iterator[Replica]:
        known, first = self._open_at.get(whole.key), whole.endpoint
        if not known or not first:
            yield whole
            return
        ports = sorted(port for port, at in known.items() if now - at < self._grace_s(whole))
        further = [port for port in ports if (first.address, port) not in taken]
        keeps_first = first.port in ports or not further
        if len(further) + keeps_first > 1:
            whole = replace(whole, one_of_several=True)
        if keeps_first:
            yield whole
        for port in further:
            yield replace(
                whole,
                key=f"{whole.key}:{port}",
                name=f"{whole.name if whole.incarnation else first.address}:{port}",
                endpoint=_at_port(first, port),
                part_of=whole.key,
            )

    def _grace_s(self, replica: Replica) -> float:
        return self._limits.of(replica.service).timings.start_grace_s


def _at_port(endpoint: Endpoint, port: int) -> Endpoint:
    url = urlsplit(endpoint.url)
    netloc = f"{url.netloc.removesuffix(f':{endpoint.port}')}:{port}"
    return Endpoint(url._replace(netloc=netloc).geturl(), endpoint.address, port)
