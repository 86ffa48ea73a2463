"""`watchdog doctor` names each fault of a set-up, with its fix, and passes a sound one."""

import pytest

from simulation.fleet import Process
from stalldog.cli.doctor.containers import check_labels
from stalldog.cli.doctor.replicas import check_found
from stalldog.cli.doctor.settings import check_surroundings, check_timings
from stalldog.config import load
from support.net import HttpStub, reserve_port
from support.stack import FAST
from support.standins import StubReplica
from support.waiting import eventually


def problems(output, level="problem"):
    """Each with its fix."""
    lines = output.splitlines()
    return [f"{it} {lines[n + 1].strip()}" for n, it in enumerate(lines) if it.startswith(level)]


def assert_finds(done, *expected):
    found = problems(done.stdout)
    assert (done.returncode, len(found)) == (1, len(expected)), done.stdout + done.stderr
    for cause, fix in expected:
        assert any(cause in it and fix in it.partition("fix:")[2] for it in found), done.stdout


def test_a_sound_set_up_passes_and_a_broken_one_does_not(stack):
    replica = stack.closing(StubReplica("worker-1"))
    sound = ["--target", f"worker={replica.url}", "--redis", stack.redis_server.url]
    done = stack.cli("doctor", *sound, "--webhook", stack.inbox.url)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "0 problems, 0 warnings.")
    assert not (stack.folder / "state").exists()

    stack.redis.config_set("maxmemory", "100mb", "maxmemory-policy", "allkeys-lru")
    other = stack.closing(HttpStub(lambda it: it.reply(200, b"<html>")))
    closed = reserve_port()
    broken = ["--target", f"mail=http://127.0.0.1:{closed}", "--target", f"web={other.url}"]
    broken += ["--postgres", f"postgres://me:hunter2@127.0.0.1:{closed}/db", "--docker"]
    broken += ["--services", "worker.mode=restart", "--services", "wroker.start_grace=0.1"]
    done = stack.cli("doctor", *sound, *broken, DOCKER_HOST=f"unix://{stack.folder}")
    assert_finds(
        done,
        (f"nothing listens on 127.0.0.1:{closed}", "HEALTH_PORT"),
        ("HTML, not JSON", "Something else answers"),
        ("postgres does not work", "See that it runs"),
        ("allkeys-lru, so it evicts jobs", "noeviction"),
        ("is a directory", "Mount the engine's socket"),
        ("worker-1 cannot be restarted", "self-exit"),
        ("for wroker, start_grace is 0.1s", "Raise start_grace to 0.6s"),
    )
    assert "settings for a service wroker, and no replica" in done.stdout
    assert "alerts go only to the log" in done.stdout
    assert "hunter2" not in done.stdout


def test_with_no_settings_it_goes_by_the_running_watchdog(stack):
    assert_finds(stack.cli("doctor"), ("no replica is found", "--target"))
    replica, stack.inbox.status = stack.closing(StubReplica("worker-1")), 404
    replica.stall()
    watchdog = stack.watchdog("--mode", "self-exit", watching=[replica], WATCHDOG_REDIS=None)
    eventually(lambda: watchdog.status and watchdog.status.receivers[0].problem)
    assert_finds(
        stack.cli("doctor"),
        ("did not take the last alert (HTTP 404)", "alerts test"),
        ("worker-1 does not hear the watchdog", "WATCHDOG_URL"),
        ("a critical alert is open: worker-1 of worker is stalled", "watchdog incidents"),
    )


def test_a_replica_that_asks_a_watchdog_that_has_yet_to_start_needs_no_redis(stack):
    replica = stack.closing(StubReplica("worker-1"))
    flags = ["--target", f"worker={replica.url}", "--mode", "self-exit"]
    assert_finds(stack.cli("doctor", *flags), ("does not hear the watchdog", "WATCHDOG_URL"))
    replica.problems = [{"task": "asking the watchdog for orders", "error": "no", "lasted_s": 9}]
    done = stack.cli("doctor", *flags)
    assert done.returncode == 0, done.stdout
    assert "unknown whether worker-1 of worker hears the watchdog" in done.stdout
    assert done.stdout.endswith("2 things could not be checked.\n")


def test_it_says_what_is_not_watched_and_what_answers_instead(stack):
    old, limited = (stack.closing(StubReplica(name)) for name in ("old-1", "limited-1"))
    needs = "RQ 1.10.1 lacks heartbeat; the signal needs RQ 1.16 or later"
    old.consumer = {"fetch_silence_s": None, "no_signal": needs}
    limited.consumer = {"limits_every_job": True}
    flags = ["--target", f"old={old.url}", "--target", f"limited={limited.url}"]
    for name, body in {"n8n": b'{"status":"ok"}', "plain": b"OK"}.items():
        app = stack.closing(HttpStub(lambda it, body=body: it.reply(200, body)))
        flags += ["--target", f"{name}={app.url}/healthz"]

    done = stack.cli("doctor", *flags)

    assert_finds(done, *[("the app's own health check", "Attach the agent")] * 2)
    assert f"no fetch signal for store, so a parked loop goes unseen: {needs}" in done.stdout
    [note] = [it for it in problems(done.stdout, "note") if "job limit" in it]
    assert "no job limit is known for old, so a job that hangs only gets an alert" in note
    assert "job limit" not in stack.cli("doctor", *flags, "--job-timeout", "1h").stdout


def test_a_target_whose_look_up_has_not_ended_is_not_passed_over():
    config = load({"target": ["worker=http://worker:1", "mail=http://mailr:1"]}, {})
    found = [Process("worker", "a", by_address=True).describe(0)]
    [note] = check_found(config, found, problem=None)
    assert (note.level, note.text.partition(":")[0]) == ("problem", "no replica of mail is found")


def test_faults_that_only_the_socket_shows(stack, site):
    def doctor():
        flags = ["--docker", "--project", site.project, "--mode", "self-exit"]
        return stack.cli(
            "doctor", *flags, "--redis", stack.redis_server.url, DOCKER_HOST=site.engine.host
        )

    idle = {"command": ["sleep", "600"], "image": "redis:7", "network_mode": "none"}
    site.run("typo", labels={"watchdog.enabled": "true"}, **idle)
    typo = ("has the label 'watchdog.enabled'", "Rename it to watchdog.enable.")
    assert_finds(doctor(), typo, ("no replica is found", "label watchdog.enable"))

    drains = {"WATCHDOG_STOP_GRACE": "2m"}
    site.run("worker-1", labels={"watchdog.enable": "true"}, environment=drains, **idle)
    assert_finds(
        doctor(),
        typo,
        ("cannot be used: it has no address", "network"),
        ("cannot exit: it has no restart policy", "restart: always"),
        ("stop grace of 10s and drains for up to 2m00s", "stop_grace_period: 120s"),
    )


@pytest.mark.parametrize(
    ("label", "meant"),
    [
        *[(it, "enable") for it in ("Watchdog.Enable", "watchdog_enable", "watchdgo.enable")],
        *[(it, "enable") for it in ("stalldog.enable", "watchdog.enable=true", "watchdog.enable ")],
        ("watchdog.prot", "port"),
        *[
            (it, None)
            for it in ("watchdog.enable", "traefik.enable", "watchtower.enable", "watchdog")
        ],
    ],
)
def test_a_mistyped_label(label, meant):
    fixes = [note.fix for note in check_labels("c", {label: "true"})]
    assert fixes == ([f"Rename it to watchdog.{meant}."] if meant else [])


@pytest.mark.parametrize(
    "name",
    ["stall_after", "frozen_after", "settle", "start_grace", "backlog_after", "budget_window"],
)
def test_timings_that_contradict_each_other(name):
    [note] = check_timings(load({name: "1s"}, {}))
    assert note.level == "problem"
    assert note.text.startswith(f"{name} is 1s, so ")
    least = note.fix.split()[3]
    for config in (load({name: least}, {}), load({}, {}), load({}, FAST)):
        assert [it.level for it in check_timings(config)] == ["ok"]


def test_a_state_that_is_no_folder_and_a_page_open_to_all(tmp_path):
    (tmp_path / "file").touch()
    flags = {"state": str(tmp_path / "file/state"), "listen": "0.0.0.0:4003"}
    assert [it.level for it in check_surroundings(load(flags, {}))] == ["problem", "warning"]
    flags |= {"state": str(tmp_path / "new/state"), "token": "t"}
    assert [it.level for it in check_surroundings(load(flags, {}))] == ["ok"]
