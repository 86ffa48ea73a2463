"""Drill 41 in a container whose shell runs a web server and a worker, and restarts neither."""

from stalldog.cli.agent import write_agent
from support.stack import FAST
from support.waiting import eventually

WORKER = """
import asyncio, os, bullmq

async def main():
    worker = bullmq.Worker("store", print, {"connection": os.environ["BROKER"], "drainDelay": 1})
    while not os.path.exists("park"):
        await asyncio.sleep(0.1)
    os.unlink("park")
    worker.getNextJob = lambda *_: asyncio.Future()
    await asyncio.Future()

asyncio.run(main())
"""
COMMANDS = {
    "waits": 'python -m http.server 8000 & python -c "$WORKER"; echo ended',
    "execs": 'python -m http.server 8000 & exec python -c "$WORKER"',
    "allowed": 'python -m http.server 8000 & python -c "$WORKER"; echo ended',
}
WEB = ("sh", "-c", "ps -o pid,args | grep '[0-9] python -m http'")


def test_drill_41_a_shared_container_is_restarted_whole_only_if_that_is_allowed(site, tmp_path):
    write_agent(tmp_path / "agent")
    watchdog = site.watchdog("restart", "--services", "allowed.restart_shared=true")
    variables = {**FAST, "PYTHONPATH": "/agent/python", "WORKER": WORKER, "BROKER": site.redis_url}
    *shared, allowed = containers = [
        site.run(
            name,
            ["sh", "-c", command],
            labels={"watchdog.enable": "true"},
            environment=variables,
            volumes=[f"{tmp_path}/agent:/agent:ro"],
            working_dir="/tmp",
            stop_signal="SIGKILL",
        )
        for name, command in COMMANDS.items()
    ]
    watchdog.logs(" is well", times=3)
    before = {it: (it.started_at, it.exec(*WEB)) for it in containers}
    allowed.exec("touch", "park")
    eventually(lambda: allowed.started_at != before[allowed][0])

    for container in shared:
        container.exec("touch", "park")
    watchdog.logs("in its container too, and restart_shared is off", times=2)
    # They have no restart policy, and need none.
    watchdog.exec("watchdog", "policy", "set", "self-exit")
    for container in shared:
        watchdog.logs(f"heal of {container.name}: self-exit cured")
        assert (container.started_at, container.exec(*WEB)) == before[container]
