"""The Docker runtime, given answers and events in the shapes and orders of Podman 5.8.

tests/field runs the real one. Here each order of events can be had at will.
"""

import asyncio
import threading
from datetime import UTC, datetime

import pytest

from stalldog.config import load
from stalldog.decide.facts import Stop
from stalldog.runtimes import RuntimeContext
from stalldog.runtimes.docker.engine import EngineError
from stalldog.runtimes.docker.runtime import Docker

STARTED_S = datetime.now(UTC).timestamp() - 1000
GRACE_S = 150


def stamp(after_s):
    return datetime.fromtimestamp(STARTED_S + after_s, UTC).isoformat()


class Podman:
    is_podman, remote_host = True, None

    def __init__(self):
        self.native, self.details, self.starts = {}, {}, []

    def add(self, key, labels=None, **host_config):
        config = {"StopTimeout": GRACE_S, "Labels": labels, "Healthcheck": {"Test": ["CMD", "x"]}}
        health = {"Status": "healthy", "Log": [{}]}
        self.details[key] = {"Id": key, "Name": f"/{key}", "Config": config}
        self.details[key]["HostConfig"] = {"RestartPolicy": {"Name": "always"}, **host_config}
        self.details[key]["State"] = {"StartedAt": stamp(0), "Health": health}
        self.become(key, "running")

    def become(self, key, status, by_user=False, ended_s=0):
        self.native[key] = {"Status": status, "StoppedByUser": by_user}
        shown = "running" if status in ("running", "stopping") else "exited"
        state = {"Status": shown, "Running": status == "running", "FinishedAt": stamp(ended_s)}
        self.details[key]["State"] = self.details[key]["State"] | state

    def containers(self):
        return [
            {"Id": key, "Names": [f"/{key}"], "Config": None, "State": self.native[key]["Status"]}
            | {"Labels": details["Config"]["Labels"]}
            for key, details in self.details.items()
        ]

    def inspect(self, key):
        return dict(self.details[key]) if key in self.details else None

    def podman_state(self, key):
        return self.native[key]

    def events(self):
        yield None
        threading.Event().wait()

    def restart(self, key, stop_s):
        if self.native[key]["Status"] == "stopping":
            self.become(key, "exited", by_user=True)
            raise EngineError("unable to restart a container in a paused or unknown state", 500)

    def start(self, key):
        self.starts.append(key)


class Watch:
    def __init__(self, runner, signal, **host_config):
        self.engine, self.now, self.run = Podman(), 0.0, runner.run
        self.engine.add("app", {"watchdog.enable": "1", "watchdog.signal": signal}, **host_config)

        self.woken = threading.Event()
        context = RuntimeContext(lambda: self.now, self.woken.set)

        async def start():
            return Docker(self.engine, load({"docker": True}, {}), context)

        self.runtime = self.run(start())
        self.look()

    def look(self):
        self.now += 3.1
        self.run(self.runtime.refresh())
        return self.runtime.replicas.get("app")

    def inspect(self):
        self.run(self.runtime.inspect("app"))
        return self.runtime.replicas["app"]

    def tell(self, action, at_s=100, **attributes):
        actor = {"ID": "app", "Attributes": attributes}
        self.runtime._note_event(
            {"Action": action, "Actor": actor, "timeNano": (STARTED_S + at_s) * 1e9}
        )


@pytest.fixture
def watch():
    with asyncio.Runner() as runner:
        yield lambda signal="contract", **host_config: Watch(runner, signal, **host_config)


@pytest.mark.parametrize(("signal", "doubt_s"), [("contract", 5), ("docker", GRACE_S + 5)])
def test_a_kill_that_the_process_outlives_was_no_stop(watch, signal, doubt_s):
    podman = watch(signal)
    podman.tell("kill")
    podman.now = doubt_s - 4
    assert podman.look().ignored == "stopping"
    podman.now = doubt_s
    replica = podman.look()
    assert (replica.ignored, replica.cannot_restart) == (None, None)
    assert replica.restart_command == "podman restart app"


def test_a_kill_from_before_the_watchdog_began_has_still_cancelled_the_restart_policy(watch):
    podman = watch()
    assert podman.look().cannot_exit is None
    podman.engine.become("app", "running", by_user=True)
    assert "a podman kill has cancelled" in podman.inspect().cannot_exit


@pytest.mark.parametrize("killed_before", [False, True])
def test_a_stop_under_way_is_seen_with_no_event_and_never_undone(watch, killed_before):
    podman = watch()
    if killed_before:
        podman.tell("kill")
        podman.now = 60
    decided_on = podman.look()
    podman.engine.become("app", "stopping", by_user=True)
    assert podman.look().ignored == "stopping"
    podman.now += 2 * GRACE_S
    assert "a restart would undo that" in podman.look().cannot_restart

    assert not podman.run(podman.runtime.restart(decided_on, 2, ())).restarted
    assert podman.engine.starts == []


ENDINGS = {
    "a stop with only `die`": (["die 0"], True, True),
    "a stop told of before `die`": (["stop", "die 137"], True, True),
    "kill -s TERM": (["kill", "die 0"], True, True),
    "kill": (["kill", "die 137"], True, False),
    "a crash": (["die 1"], False, False),
}


@pytest.mark.parametrize("events_first", [True, False], ids=["events first", "state first"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_stop_is_told_from_a_death(watch, ending, events_first):
    podman, (events, by_user, is_a_stop) = watch(), ENDINGS[ending]
    podman.engine.become("app", "exited", by_user, ended_s=100)
    if not events_first:
        podman.look()
    for action, *code in map(str.split, events):
        podman.tell(action, **({"exitCode": code[0]} if code else {}))
    assert podman.look().told_to_stop == by_user
    assert podman.runtime.stops == ({"app": Stop.WITH_ITS_PROJECT} if is_a_stop else {})


def test_a_crash_long_after_a_harmless_kill_is_a_crash(watch):
    podman = watch()
    podman.tell("kill")
    podman.engine.become("app", "exited", by_user=True, ended_s=900)
    podman.tell("die", 900, exitCode="1")
    assert not podman.look().told_to_stop
    assert podman.runtime.stops == {}


@pytest.mark.parametrize("removes_itself", [False, True])
def test_a_container_that_has_gone_at_once_was_stopped_unless_it_removes_itself(
    watch, removes_itself
):
    podman = watch(AutoRemove=removes_itself)
    podman.tell("die", exitCode="0")
    del podman.engine.details["app"]
    assert podman.look() is None
    assert bool(podman.runtime.stops) != removes_itself


def test_a_container_that_is_removed_between_two_calls_was_stopped(watch):
    podman = watch()
    podman.engine.become("app", "exited", by_user=True)

    def too_late(key):
        del podman.engine.details[key]
        return {}

    podman.engine.podman_state = too_late
    podman.look()
    podman.tell("die", exitCode="0")
    assert podman.look() is None
    assert podman.runtime.stops == {"app": Stop.WITH_ITS_PROJECT}


def test_a_crash_behind_a_proxy_that_denies_the_second_call_is_still_a_crash(watch):
    podman = watch()
    podman.engine.become("app", "exited")
    podman.engine.podman_state = lambda _key: {}
    podman.tell("die", exitCode="1")
    assert podman.look().exited
    assert podman.runtime.stops == {}


@pytest.mark.parametrize(("policy", "ignored"), [("always", None), ("no", "stopped")])
def test_a_container_between_two_lives_has_not_been_stopped(watch, policy, ignored):
    podman = watch(RestartPolicy={"Name": policy})
    podman.engine.become("app", "stopped")
    replica = podman.look()
    assert (replica.exited, replica.ignored) == (True, ignored)


def test_the_end_of_a_process_is_seen_while_podman_is_busy_with_its_restart(watch):
    podman, busy = watch(), threading.Event()
    podman.engine.restart = lambda *_: busy.wait(60)

    async def restart():
        call = asyncio.create_task(podman.runtime.restart(podman.runtime.replicas["app"], 2, ()))
        await asyncio.sleep(0)
        podman.tell("die", exitCode="137")
        meanwhile = podman.runtime.replicas["app"]
        busy.set()
        await call
        return meanwhile

    meanwhile = podman.run(restart())
    assert (meanwhile.exited, meanwhile.ignored) == (True, None)
    assert not podman.look().exited


def test_a_container_in_the_healed_ones_network_is_named(watch):
    podman = watch()
    podman.engine.add("guest", NetworkMode="container:app")
    replica = podman.look()
    assert "guest shares its network" in replica.cannot_exit
    assert "run: podman restart guest" in podman.run(podman.runtime.restart(replica, 2, ())).note


@pytest.mark.parametrize("status", ["reset", "stopped", "starting"])
def test_a_check_that_begins_again_is_no_mistake_but_one_that_never_runs_is(watch, status):
    podman = watch("docker")
    state = podman.engine.details["app"]["State"]
    state["Health"] = {"Status": status, "Log": [{}]}
    replica = podman.inspect()
    assert (replica.check.status, replica.misconfigured) == ("starting", None)
    state["Health"] = {"Status": status, "Log": None}
    assert "has never run its health check" in podman.inspect().misconfigured
    state["StartedAt"] = datetime.now(UTC).isoformat()
    assert podman.inspect().misconfigured is None


@pytest.mark.parametrize("takes_s", [0, 2])
def test_only_a_slow_last_check_brings_a_round_forward(watch, takes_s):
    podman = watch()

    def slowly(key):
        podman.now += takes_s
        return podman.engine.native[key]

    podman.engine.podman_state = slowly
    podman.inspect()
    assert podman.woken.is_set() == bool(takes_s)


def test_an_answer_that_is_not_understood_is_reported(watch):
    podman = watch()
    del podman.engine.details["app"]["State"]
    assert "answer is not understood" in podman.inspect().cannot_restart
