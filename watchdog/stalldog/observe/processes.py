"""The further worker processes at one address. Each has taken a later port, and is a replica too.

They name one another's ports, so no other program's port is asked. Only where none of them is known
does the watchdog try the few ports after the first.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from msgspec.structs import replace

from stalldog_agent.contract import PORTS_TRIED, Health

from ..decide.facts import Endpoint, Replica, ServiceLimits, Trouble
from .health import Answer

_PORTS_SEARCHED = 3


@dataclass
class _Port:
    open_at: float = 0.0
    born_at: float = 0.0
    queues: set[str] = field(default_factory=set)


class Processes:
    def __init__(self, limits: ServiceLimits) -> None:
        self._limits = limits
        self._ports: dict[tuple[str, int], dict[int, _Port]] = {}
        self._search_at: dict[tuple[str, int], float] = {}

    def of_all(self, found: list[Replica], now: float) -> list[Replica]:
        places = set(map(_place, found))
        self._ports = {key: it for key, it in self._ports.items() if key in places}
        self._search_at = {key: it for key, it in self._search_at.items() if key in places}
        taken = {(it.endpoint.address, it.endpoint.port) for it in found if it.endpoint}
        return [process for whole in found for process in self._of(whole, taken, now)]

    def note(self, whole: Replica, asked: Endpoint, answer: Answer, at: float) -> bool:
        """Returns whether it has learned of a port after the first."""
        _, first = place = _place(whole)
        ports = self._ports.setdefault(place, {})
        before = {first, *ports}
        if isinstance(answer, Health):
            self._search_at.pop(place, None)
            if answer.replica.first_port == first:
                queues = {name for it in answer.local.consumers for name in it.queue.split(",")}
                ports[asked.port] = _Port(at, at - answer.replica.uptime_s, queues)
                for port in answer.replica.neighbours:
                    if 0 <= port - first < PORTS_TRIED:
                        ports.setdefault(port, _Port()).open_at = at
        elif answer[0] is not Trouble.REFUSED and asked.port in ports:
            ports[asked.port].open_at = at
        return not before.issuperset(ports)

    def to_search(self, replica: Replica, trouble: Trouble, now: float) -> Iterable[Endpoint]:
        """The app may have the first port itself, or the process that had it may have gone."""
        endpoint, every_s = replica.endpoint, self._grace_s(replica) / 3
        if not endpoint or replica.pid or replica.one_of_several or replica.part_of:
            return ()
        due_at = {Trouble.NOT_CONTRACT: now, Trouble.REFUSED: now + every_s}.get(trouble)
        if due_at is None or now < self._search_at.setdefault(_place(replica), due_at):
            return ()
        self._search_at[_place(replica)] = now + every_s
        ports = range(endpoint.port + 1, 65536)[:_PORTS_SEARCHED]
        return [_at_port(endpoint, port) for port in ports]

    def _of(self, whole: Replica, taken: set[tuple[str, int]], now: float) -> Iterator[Replica]:
        known, first = self._ports.get(_place(whole)), whole.endpoint
        if not known or not first or known.keys() == {first.port}:
            yield whole
            return
        _forget_closed(known, closed_by=now - self._grace_s(whole))
        further = sorted(port for port in known if (first.address, port) not in taken)
        keeps_first = first.port in known or not further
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


def _forget_closed(ports: dict[int, _Port], closed_by: float) -> None:
    """One is missed while no other takes its queues, unless all the others came after it."""
    living = [it for it in ports.values() if it.open_at > closed_by]
    served = set[str]().union(*(it.queues for it in living))
    for port, it in list(ports.items()):
        missed = it.queues - served and any(other.born_at < it.open_at for other in living)
        if it.open_at <= closed_by and not missed:
            del ports[port]


def _place(whole: Replica) -> tuple[str, int]:
    """A runtime may give its replica another port at each start."""
    return whole.key, whole.endpoint.port if whole.endpoint else 0


def _at_port(endpoint: Endpoint, port: int) -> Endpoint:
    url = urlsplit(endpoint.url)
    netloc = f"{url.netloc.removesuffix(f':{endpoint.port}')}:{port}"
    return Endpoint(url._replace(netloc=netloc).geturl(), endpoint.address, port)
