"""Where engines differ. tests/field runs these on each engine; the main suite does not."""

import threading

from support.containers import BY_DOCKER, PLAIN_IMAGE
from support.socket_proxy import SocketProxy
from support.waiting import eventually, throughout

CLOSES_ON_TERM = "trap 'touch /tmp/sick' TERM; until [ -e /tmp/go ]; do sleep 0.2; done"
"""As an app whose shutdown closes its health port first, and then takes long."""
FORWARDER = """
import asyncio

async def copy(reader, writer):
    while data := await reader.read(65536):
        writer.write(data)
    writer.close()

async def serve(reader, writer):
    answers, engine = await asyncio.open_unix_connection("/engine.sock")
    await asyncio.gather(copy(reader, engine), copy(answers, writer), return_exceptions=True)

async def main():
    server = await asyncio.start_server(serve, "0.0.0.0", 2375)
    print("serving")
    await server.serve_forever()

asyncio.run(main())
"""


def slow_to_stop(site, name):
    check = {"test": "test ! -e /tmp/sick", "interval": 10**9, "retries": 1}
    command = ["sh", "-c", CLOSES_ON_TERM]
    return site.run(name, command, image=PLAIN_IMAGE, labels=BY_DOCKER, healthcheck=check)


def begin_to_stop(container, grace_s):
    thread = threading.Thread(target=container.handle.stop, kwargs={"timeout": grace_s})
    thread.start()
    return thread


def test_a_slow_stop_and_a_kill_that_asks_for_one_are_not_undone(stack, site, watch):
    stopped, killed = slow_to_stop(site, "stopped"), slow_to_stop(site, "killed")
    watchdog = watch(sees=2)
    stopping = begin_to_stop(stopped, 10)
    killed.handle.kill("TERM")

    eventually(lambda: [it.reason for it in watchdog.replicas.values()] == ["stopping"] * 2)
    eventually(lambda: killed.state["Health"]["Status"] == "unhealthy")
    throughout(2, lambda: not watchdog.heals)
    killed.touch("/tmp/go")
    stopping.join()
    eventually(lambda: [it.reason for it in watchdog.replicas.values()] == ["stopped"] * 2)
    assert watchdog.heals == []
    assert stack.inbox.alerts == []


def test_a_stop_is_told_from_a_kill(stack, site, watch):
    site.checked("neighbour", labels={})
    stopped, killed = site.checked("stopped"), site.checked("killed")
    watchdog = watch("--start-grace", "5s", sees=2)
    stopped.handle.stop()
    stopped.handle.remove()
    killed.handle.kill()
    eventually(lambda: watchdog.replicas[killed.name].reason == "stopped")
    killed.handle.remove()

    eventually(lambda: len(stack.inbox.find("firing", "replicas_missing")) == 2)
    alerts = stack.inbox.find("firing", "replicas_missing")
    severities = {it["service"]: it["severity"] for it in alerts}
    assert severities == {"stopped": "warning", "killed": "critical"}


def test_a_replica_exits_and_its_restart_policy_brings_it_back(site):
    worker = site.worker()
    watchdog = site.watchdog("self-exit")
    watchdog.logs(" is well")
    worker.park()

    watchdog.logs("RESOLVED replica_stalled")
    watchdog.logs(f"heal of {worker.name}: self-exit cured")
    assert watchdog.story() == ["firing replica_stalled", "resolved replica_stalled"]


def test_a_worker_on_the_hosts_network_is_found_from_behind_a_socket_proxy(site):
    mount = f"{site.engine.socket}:/engine.sock"
    proxy = site.run("proxy", ["python", "-c", FORWARDER], volumes=[mount], user="0")
    proxy.logs("serving")
    site.redis.handle.reload()
    redis = site.redis.handle.attrs["NetworkSettings"]["Networks"][site.project]["IPAddress"]
    worker = site.worker(network_mode="host", environment={"REDIS_URL": f"redis://{redis}"})
    started_at = worker.started_at
    variables = {"DOCKER_HOST": f"tcp://{proxy.name}:2375"}
    watchdog = site.watchdog("restart", "--docker", socket=False, environment=variables)
    watchdog.logs(f"{worker.name} is well")

    worker.park()
    watchdog.logs(f"heal of {worker.name}: restart cured")
    assert worker.started_at != started_at


def test_on_podman_a_stop_that_begins_just_before_the_restart_call_stands(stack, site, watch):
    proxy = stack.closing(SocketProxy(site.engine))
    container, stops = slow_to_stop(site, "app"), []

    def interfere(method, path):
        if "/restart" in path:
            stops.append(begin_to_stop(container, 3))
            eventually(lambda: not container.state["Running"])
        elif stops:
            stops[0].join()  # So the watchdog next finds it as a half-finished restart leaves it.

    proxy.intercept = interfere
    watchdog = watch(sees=1, DOCKER_HOST=proxy.host)
    container.sicken()

    eventually(lambda: watchdog.heal_story and watchdog.heals[0]["outcome"])
    assert not any(call.endswith("/start") for call in proxy.calls)
    assert container.state["Status"] == "exited"
