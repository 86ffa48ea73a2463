"""Drill 36: nobody reads the replica's standard error, and it stalls."""

import contextlib
import os
import socket
import subprocess

import pytest

from support.javascript import LOOP_APP, program
from support.net import get, reserve_port
from support.waiting import eventually


def fill(descriptor):
    """It is left blocking, as any child that inherits it from the app would leave it."""
    os.set_blocking(descriptor, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(descriptor, b"x")
    os.set_blocking(descriptor, True)


@pytest.mark.parametrize("runtime", ["node", "bun"])
@pytest.mark.parametrize(
    ("kind", "stall"), [("pipe", "park"), ("pipe", "write"), ("socket", "park")]
)
def test_drill_36_it_stays_unhealthy_and_leaves(stack, runtime, kind, stall):
    # Docker gives a process a pipe, and systemd gives it a socket.
    ends = os.pipe() if kind == "pipe" else [it.detach() for it in socket.socketpair()]
    for end in ends:
        stack.callback(os.close, end)
    port = reserve_port()
    url = f"http://127.0.0.1:{port}/health"
    timings = {"WATCHDOG_STALL_AFTER": "1s", "WATCHDOG_FROZEN_AFTER": "2s"}
    environment = stack.environment(HEALTH_PORT=port, WATCHDOG_MODE="self-exit", **timings)
    process = subprocess.Popen(
        [program(runtime), LOOP_APP], cwd=stack.folder, env=environment, stderr=ends[1]
    )
    stack.callback(process.wait)
    stack.callback(process.kill)
    eventually(lambda: get(f"{url}/ready")[0] == 200)

    fill(ends[1])
    (stack.folder / stall).touch()
    eventually(lambda: get(url)[0] == 503, timeout_s=20)

    answers = []
    eventually(lambda: answers.append(get(url)) or process.poll() is not None, timeout_s=20)
    assert {status for status, _ in answers} <= {503, None}
    assert any('"phase":"draining"' in body for _, body in answers)
    if (runtime, kind) == ("node", "socket"):
        assert process.returncode < 0  # Its `exit` waits for the write, so a signal ends it.
    else:
        assert process.returncode == 75
