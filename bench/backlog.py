"""Fills a BullMQ queue with no-op jobs, far faster than a producer could."""

from typing import Any

QUEUE = "bench"
_BATCH = 50_000
_CLONE = """
local prefix, model, count = ARGV[1], ARGV[2], tonumber(ARGV[3])
local last = redis.call('INCRBY', prefix .. 'id', count)
for id = last - count + 1, last do
  redis.call('COPY', prefix .. model, prefix .. id)
  redis.call('LPUSH', prefix .. 'wait', id)
end
"""


def fill(stack: Any, count: int) -> None:
    """BullMQ adds one job, and the rest are copies of it. No worker may be running."""
    model = stack.enqueue("noop", queue=QUEUE, removeOnComplete=True)
    for done in range(1, count, _BATCH):
        stack.redis.eval(_CLONE, 0, f"bull:{QUEUE}:", model, min(_BATCH, count - done))


def waiting(stack: Any) -> int:
    return int(stack.redis.llen(f"bull:{QUEUE}:wait"))
