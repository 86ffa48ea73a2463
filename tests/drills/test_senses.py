"""Drills 13, 23 and 24: a watchdog that cannot trust what it sees says so, and does nothing."""

import glob
import json
import signal
import time
from datetime import UTC, datetime, timedelta

from stalldog.observe.health import MAX_ANSWER_BYTES
from support.net import HttpStub
from support.stack import LONGER_THAN_A_STALL_S
from support.waiting import eventually, throughout

LONGER_THAN_A_FREEZE_S = 7
FAKETIME = "faketime/libfaketimeMT.so.1"


def test_drill_13_a_watchdog_that_is_cut_off_or_suspended_says_that_it_is_blind(stack):
    workers = stack.workers(2)
    to_redis, redis_url = stack.proxy(stack.redis_server.url, stack.redis_server.port)
    to_workers, urls = zip(*(stack.proxy(it.url, it.port) for it in workers), strict=True)
    targets = [word for url in urls for word in ("--target", f"worker={url}")]
    watchdog = stack.watchdog("--mode", "auto", *targets, WATCHDOG_REDIS=redis_url)
    eventually(lambda: watchdog.sees_well(2))

    def reasons():
        return {it.reason for it in watchdog.replicas.values()}

    for proxy in to_workers:
        proxy.swallowing = True
    eventually(lambda: len(stack.inbox.find("firing", "replica_unobservable")) == 2)
    assert "blind" in stack.inbox.alerts[0]["text"]
    throughout(2, lambda: reasons() == {"heartbeat_fresh"})

    to_redis.swallowing = True
    eventually(lambda: stack.inbox.find("firing", "watchdog_blind"))
    throughout(LONGER_THAN_A_STALL_S, lambda: reasons() == {"watchdog_blind"})
    for proxy in (to_redis, *to_workers):
        proxy.restore()
    eventually(lambda: watchdog.sees_well(2) and not watchdog.status.alerts)

    watchdog.signal(signal.SIGSTOP)
    throughout(LONGER_THAN_A_FREEZE_S, lambda: all(worker.alive for worker in workers))
    watchdog.signal(signal.SIGCONT)
    eventually(lambda: len(stack.inbox.find("resolved", "watchdog_blind")) == 2)
    assert "suspended" in stack.inbox.find("firing", "watchdog_blind")[1]["text"]
    eventually(lambda: watchdog.sees_well(2))
    assert {"replica_frozen", "replica_stalled"}.isdisjoint(it["kind"] for it in stack.inbox.alerts)
    assert (watchdog.heals, all(worker.alive for worker in workers)) == ([], True)


def without_end(request):
    request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
    while True:
        request.wfile.write(b" " * 65536)


def a_byte_a_second(request):
    for byte in b"HTTP/1.0 200 OK\r\n\r\n{}":
        request.wfile.write(bytes([byte]))
        time.sleep(1)


def test_drill_23_an_answer_that_is_not_the_contract_is_unobservable(stack):
    (real,) = stack.workers(1)
    wrong_types = real.health
    wrong_types["local"]["consumers"][0]["fetch_silence_s"] = "999"
    answers = {
        "HTTP 401": lambda request: request.reply(401, b"{}"),
        "HTML, not JSON": lambda request: request.reply(200, b"<html>Sign in</html>"),
        "truncated": lambda request: request.reply(503, b'{"contract": 1, "status'),
        "fetch_silence_s": lambda request: request.reply(503, json.dumps(wrong_types).encode()),
        f"over {MAX_ANSWER_BYTES // 1024} KiB": without_end,
        "did not end within 1s": a_byte_a_second,
        "broken HTTP": lambda request: request.wfile.write(b"SSH-2.0-OpenSSH\r\n\r\n"),
    }
    stubs = {words: stack.closing(HttpStub(answer)) for words, answer in answers.items()}
    watchdog = stack.watchdog(
        "--mode", "self-exit", "--start-grace", "2s", watching=[real, *stubs.values()]
    )

    eventually(lambda: len(stack.inbox.find("firing", "replica_unobservable")) == len(stubs))
    for words, stub in stubs.items():
        replica = watchdog.replicas[f"127.0.0.1:{stub.port}"]
        assert (replica.verdict, replica.reason) == ("unobservable", "not_contract")
        assert words in replica.text
    real.park()
    assert real.wait() == 75
    assert [heal["name"] for heal in watchdog.heals] == ["worker-1"]


def test_drill_24_clocks_that_step_or_disagree_change_nothing(stack):
    (library,) = [*glob.glob(f"/usr/lib/*/{FAKETIME}"), *glob.glob(f"/usr/lib64/{FAKETIME}")][:1]
    offset = stack.folder / "offset"
    offset.write_text("+0")
    faked = {"LD_PRELOAD": library, "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    faked |= {"FAKETIME_FORCE_MONOTONIC_FIX": "0"}
    stepping = {**faked, "FAKETIME_TIMESTAMP_FILE": offset, "FAKETIME_CACHE_DURATION": "1"}
    workers = [stack.worker("stepping", **stepping), stack.worker("slow", FAKETIME="-1h", **faked)]
    watchdog = stack.watchdog(watching=workers, **stepping)
    assert stack.cli("policy", "set", "auto", "--for", "30m").returncode == 0
    eventually(lambda: watchdog.sees_well(2))
    held = stack.enqueue("wait_with_timeout", {"until": "go"})

    def all_is_calm():
        return watchdog.sees_well(2) and {it.mode for it in watchdog.replicas.values()} == {"auto"}

    eventually(all_is_calm)
    for step in ("+1h", "-1h"):
        offset.write_text(step)
        throughout(LONGER_THAN_A_STALL_S, all_is_calm)
    watchdog.stop()
    logged_at = datetime.fromisoformat(" ".join(watchdog.log.splitlines()[-1].split()[:2]))
    assert datetime.now(UTC) - logged_at > timedelta(minutes=59)  # The clock did step.
    (stack.folder / "go").touch()
    eventually(lambda: stack.state(held) == "completed")
    assert (stack.inbox.alerts, watchdog.heals, len(stack.journal("start"))) == ([], [], 1)
