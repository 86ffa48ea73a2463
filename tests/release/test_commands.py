"""The release's commands, with their flags and exit codes."""

import json
import re
import shlex

import pytest

from release.compare import flags_in
from release.polling import eventually
from support.net import HttpStub, reserve_port

COMMANDS = {
    "watchdog": [
        *("", "run", "demo", "doctor", "status", "why", "restart", "wait", "incidents", "report"),
        *("alerts", "alerts test"),
        *("policy", "policy set", "policy clear", "policy reset", "policy show"),
    ],
    "stalldog-worker": [
        f"tasks:app {name}".strip()
        for name in ("", "list", "show", "retry", "cancel", "enqueue", "lanes", "limit", "route")
    ],
}


def commands_in(text):
    listing = re.search(r"^(?:Commands:|  \[COMMAND\])\n((?:  .*\n)+)", text, re.MULTILINE)
    return re.findall(r"^ {2,4}(\w[\w-]*)", listing[1], re.MULTILINE) if listing else []


@pytest.mark.parametrize("program", COMMANDS)
def test_each_command_has_its_flags(stack, release, today, program):
    commands = COMMANDS[program]

    def helps(version):
        results = version.run_each(stack, program, [f"{it} --help" for it in commands])
        return {command: it.stdout for command, it in zip(commands, results, strict=True)}

    old, new = helps(release), helps(today)

    listed = {f"{it} {name}".strip() for it in commands for name in commands_in(old[it])}
    assert listed == set(commands[1:])
    assert any(("--json", False) in flags_in(text) for text in old.values())
    assert [command for command in commands if not new[command]] == []
    lost = {command: flags_in(old[command]) - flags_in(new[command]) for command in commands}
    assert {command: flags for command, flags in lost.items() if flags} == {}


def test_the_health_check_has_the_same_exit_codes(stack, release, today):
    server = stack.closing(HttpStub(lambda it: it.reply(200 if it.path == "/health" else 503)))
    calls = ["", "/health", "/health/ready", "--help", ("", {"HEALTH_PORT": str(reserve_port())})]
    for version in (release, today):
        results = version.run_each(stack, "stalldog-health", calls, HEALTH_PORT=server.port)
        assert [it.returncode for it in results] == [0, 0, 1, 0, 1]


def test_the_operators_commands_act_on_a_running_watchdog(stack, today):
    spawn = shlex.join(today.replica_command(stack, "loop"))
    flags = ["--spawn", spawn, "--replicas", 1]
    watchdog = today.watchdog(stack, *flags, HEALTH_PORT=reserve_port())
    watchdog.wait_until_well()
    codes = {
        "wait worker --replicas 1 --timeout 1m": 0,
        "wait --service worker": 0,
        "wait worker --replicas 2 --timeout 0.1s": 1,
        "restart worker-1 --service worker --reason why --force": 0,
        "why nobody": 2,
        "policy set B --service worker": 0,
        "policy clear --service worker --reason why": 0,
        "policy reset --service worker": 0,
        "incidents --service worker --limit 1": 0,
        f"alerts test --webhook {stack.inbox.url}": 0,
        "--version": 0,
        "status": 0,
        "status --state nowhere": 1,
    }
    results = today.run_each(stack, "stalldog", codes)  # The command's other name.
    assert {line: it.returncode for line, it in zip(codes, results, strict=True)} == codes, results

    follower = stack.start("follower", today.command("watchdog", "status", "--watch", "--json"))
    eventually(lambda: follower.log.count("\n") > 1)
    assert json.loads(follower.log.splitlines()[0])["replicas"][0]["mode"] == "alert-only"
    assert watchdog.count("heals_total", method="restart")
