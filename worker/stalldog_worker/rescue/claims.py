"""The BullMQ jobs that this process holds. Each heartbeat renews their locks."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from stalldog_agent.clients.connect import Scripts
from stalldog_agent.clients.wait_lists import as_wait_list
from stalldog_agent.contract import HeldJob, WaitList
from stalldog_agent.monitor.heartbeat import BEAT_S, Heartbeat
from stalldog_agent.monitor.problems import Problems
from stalldog_agent.settings import Settings
from stalldog_agent.text import clean

from ..connect import rescue_script
from .hand_back import HandBack

MAX_INTERRUPTIONS = 3


@dataclass(eq=False)
class Claim:
    queue: str
    """The queue's key prefix, such as `bull:store:`."""
    id: str
    token: str
    starts: int
    """BullMQ's count of the job's starts, which tells this attempt from the next."""
    waiting: bool = False
    """Its handler has not begun, so it is not to blame if the process dies."""


class Claims(Heartbeat):
    def __init__(self, settings: Settings, boot_id: str | None = None) -> None:
        super().__init__(settings, boot_id)
        self.queues: dict[str, str] = {}
        """Each BullMQ queue's key prefix, by name."""
        self.late_slots: Callable[[], Mapping[str, list[float]]] = dict
        """For each queue, by how much each of its schedules is overdue."""
        self._claims: dict[Claim, Callable[[], object]] = {}
        self._tokens = itertools.count(1)
        self._born_ms: int | None = None
        self._beat_at = 0.0
        self._steady_s = 0.0

    @property
    def steady(self) -> bool:
        """Has every live process had a full lease, just now, in which to renew its locks?"""
        return self._steady_s >= self.lease_s and time.monotonic() - self._beat_at < 2 * BEAT_S

    def new_token(self) -> str:
        return f"stalldog:{self.boot_id}:{next(self._tokens)}"

    def hold(self, claim: Claim, on_lost: Callable[[], object]) -> None:
        """Keep the job's lock alive. `on_lost` runs on the heartbeat's thread."""
        self._claims[claim] = on_lost

    def drop(self, claim: Claim) -> None:
        self._claims.pop(claim, None)

    def beat(self, run: Scripts) -> None:
        claims, asked_at = list(self._claims), time.monotonic()
        born_ms, steady_ms, lost = self.send(run, self._record_of(claims))
        # If Redis came back empty, nobody took these jobs: the running handler is their only copy.
        emptied = self._born_ms not in (None, born_ms)
        self._born_ms, self._beat_at, self._steady_s = born_ms, asked_at, steady_ms / 1000
        for position in lost:
            on_lost = self._claims.pop(claims[position - 1], None)
            if on_lost and not emptied:
                on_lost()

    def stand_in(self) -> tuple[str, list[str], list[str]]:
        return rescue_script("stand_in"), self.keys.heartbeats, [self.boot_id, str(self.lock_ms)]

    def unfinished(self) -> Iterator[HeldJob]:
        names = {key: clean(name, 100) for name, key in self.queues.items()}
        for claim in list(self._claims):
            if not claim.waiting:
                yield HeldJob(names[claim.queue], clean(claim.id, 100))

    def sign_off(self, run: Scripts, interrupted: Iterable[tuple[str, str]]) -> None:
        self._hand_back(interrupted).run(run)

    def exit_under_handlers(self, interrupted: Iterable[tuple[str, str]], exit_code: int) -> None:
        self._hand_back(interrupted).run_without_threads(exit_code)

    def wait_lists(self, problems: Problems, run: Scripts) -> Iterator[WaitList]:
        replies = run("wait_lists", [], *self.queues.values())
        late = self.late_slots()
        for queue, reply in zip(self.queues, replies, strict=True):
            with problems.of(f"reading the wait list of {queue}"):
                wait_list, own = as_wait_list(queue, reply), late.get(queue)
                yield replace(wait_list, late=len(own), late_s=max(own)) if own else wait_list

    def _record_of(self, claims: list[Claim]) -> str:
        queues = list(self.queues.values())
        most = dict.fromkeys(queues, MAX_INTERRUPTIONS)
        return self.record(queues=queues, most_interruptions=most, claims=claims)

    def _hand_back(self, interrupted: Iterable[tuple[str, str]]) -> HandBack:
        keys = [self.queues[queue] + id for queue, id in interrupted if queue in self.queues]
        arguments = [self.boot_id, self._record_of(list(self._claims)), *keys]
        return HandBack(self.settings.redis_url or "", self.keys.heartbeats, arguments)
