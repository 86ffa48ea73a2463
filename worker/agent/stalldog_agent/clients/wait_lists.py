"""The wait list of a BullMQ queue, as `wait_lists.lua` gives it."""

from __future__ import annotations

from redis import ResponseError

from ..contract import WaitList


def as_wait_list(queue: str, reply: list[int] | str) -> WaitList:
    if isinstance(reply, str):
        raise ResponseError(reply)
    waiting, age_ms, paused = reply
    age_s = None if age_ms < 0 else age_ms / 1000
    return WaitList(queue=queue, waiting=waiting, oldest_age_s=age_s, paused=bool(paused))
