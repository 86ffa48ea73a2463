"""Celery's wait lists on Redis. Its messages carry no time, so we time the one at the head."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from ..clients.outages import is_error_reply
from ..contract import WaitList

_BYTES_A_SECOND = 1_000_000
"""Redis copies a message to read it, so it is asked for a large one less often."""
_LONGEST_REST_S = 10.0


class _Head(NamedTuple):
    mark: object
    length: int
    first_seen_at: float
    last_seen_at: float
    next_at: float


class RedisWaitLists:
    def __init__(self) -> None:
        self._heads: dict[str, _Head] = {}
        self._may_run_scripts = True

    def read(self, batch: Any, keys_of: Mapping[str, Sequence[str]]) -> Iterator[WaitList]:
        """A queue has a list for each step of priority."""
        keys = [key for keys in keys_of.values() for key in keys]
        answer = batch.ask_all([("LLEN", key) for key in keys])

        def wait_lists() -> Iterator[WaitList]:
            lengths = dict(zip(keys, answer()))
            if self._may_run_scripts:
                self._read_heads(batch.client, {key: it for key, it in lengths.items() if it})
            for queue, own in keys_of.items():
                yield WaitList(queue[:256], sum(lengths[key] for key in own), self._age_s(own))

        return wait_lists()

    def _age_s(self, keys: Sequence[str]) -> float | None:
        heads = filter(None, map(self._heads.get, keys))
        return max((round(it.last_seen_at - it.first_seen_at, 3) for it in heads), default=None)

    def _read_heads(self, redis: Any, lengths: Mapping[str, int]) -> None:
        asked_at, known = time.monotonic(), self._heads
        heads = {
            key: head._replace(length=length)
            for key, length in lengths.items()
            if (head := known.get(key)) and asked_at < head.next_at and length >= head.length
        }
        pipeline, keys = redis.pipeline(transaction=False), list(lengths.keys() - heads)
        for key in keys:
            pipeline.eval(_script(), 1, key)
        try:
            replies = pipeline.execute()
        except Exception as error:
            if not is_error_reply(error):
                raise
            self._may_run_scripts, self._heads = False, {}
            return
        now = time.monotonic()
        for key, (size, mark) in zip(keys, replies):
            same = (head := known.get(key)) and head.mark == (size, mark)
            times = (known[key].first_seen_at, asked_at) if same else (now, now)
            rest_s = min(size // _BYTES_A_SECOND, _LONGEST_REST_S)
            if size:
                heads[key] = _Head((size, mark), lengths[key], *times, now + rest_s)
        self._heads = heads


@cache
def _script() -> str:
    from ..clients.connect import lua

    return lua("celery_head")
