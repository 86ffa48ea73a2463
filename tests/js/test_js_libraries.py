"""The oldest and the newest of each library, attached. tests/field has the versions between."""

import pytest

from support.javascript import SETTLE, Lines, lead_through_life, plain


@pytest.mark.parametrize(
    ("library", "runtime", "dead"),
    [
        ("bull4.0", "node", "main"),
        ("bull4", "node", "blocking"),
        ("bullmq3.0", "node", "blocking"),
        ("bullmq5", "node", "main"),
        ("bullmq6", "bun", "main"),
    ],
)
def test_only_a_parked_worker_exits_and_nothing_is_written(stack, library, runtime, dead):
    lines = Lines(stack)
    app = plain(stack, library, lines.connection, runtime, WATCHDOG_SETTLE=SETTLE)
    lead_through_life(stack, app, lines, dead)
    assert stack.redis.keys("stalldog*") == []
