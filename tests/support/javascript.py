"""Replicas on Node and Bun, with the explicit call or attached, and the ways to park one."""

import contextlib
import json
import re
import shutil
import socket
from pathlib import Path
from urllib.parse import quote

import msgspec

from stalldog.cli.agent import write_agent
from stalldog_agent.stacks import Stacks
from support.net import Proxy, get, ports_in_a_row, reserve_port
from support.processes import Worker
from support.stack import LONGER_THAN_A_STALL_S
from support.waiting import eventually, throughout

ROOT = Path(__file__).parent.parent.parent
PACKAGE = ROOT / "worker/js"
MODULES = ROOT / "tests/node/node_modules"
APP = ROOT / "tests/node/app.mjs"
LOOP_APP = APP.with_name("loop.mjs")
PLAIN_APP = APP.with_name("plain.cjs")
CHILD = APP.with_name("child.cjs")
SETTLE = "9s"
"""For `lead_through_life`. After its outage Bull and BullMQ may wait 8.1 s to connect again."""
_WELL = ("taking_jobs", "no_jobs", "slots_full")


def program(runtime):
    if isinstance(runtime, Path):
        return runtime
    if runtime == "node":
        return Path(shutil.which("node")).resolve()
    # Where npm may not run install scripts, the binary stays in its platform's package.
    return next(iter([*sorted(MODULES.glob("@oven/*/bin/bun")), MODULES / "bun/bin/bun.exe"]))


def replica(stack, runtime="node", name="worker-1", **variables):
    return stack.worker(name, command=[program(runtime), APP], **variables)


def loop_replica(stack, runtime="node", name="worker-1", **variables):
    """One that runs tests/node/loop.mjs. It has a Redis only if it is given one."""
    variables = {"REDIS_URL": None, **variables}
    return stack.worker(name, command=[program(runtime), LOOP_APP], **variables)


def problems(worker):
    return {problem["task"]: problem["error"] for problem in worker.health["local"]["problems"]}


def tasks(worker, queue="store"):
    return {it["name"]: it for it in worker.health["local"]["tasks"] if it["queue"] == queue}


def stacks(worker):
    """As the watchdog reads them."""
    body = get(worker.url.replace("/health", "/stacks"), 10)[1]
    return msgspec.json.decode(body, type=Stacks).stacks


def place(path, text):
    """The file and the one line of it that has this text."""
    (line,) = (n for n, it in enumerate(path.read_text().splitlines(), 1) if text in it)
    return f"{path.name}:{line}"


def own_place(found):
    frame = next(frame for frame in found.frames if frame.own)
    return f"{Path(frame.file).name}:{frame.line}"


def fleet(stack, mode, runtime="node", replicas=2, **variables):
    """A watchdog that runs its own replicas, once it has seen them all well."""
    spawn = ["--spawn", f"{program(runtime)} {APP}", "--replicas", replicas, "--mode", mode]
    watchdog = stack.watchdog(*spawn, HEALTH_PORT=ports_in_a_row(replicas), **variables)
    eventually(lambda: watchdog.sees_well(replicas))
    return watchdog


class Parking(Proxy):
    """Stands between worker-1's BullMQ and Redis. Give the fleet its `variables`."""

    WAYS = ("never-reconnect", "black-hole")

    def __init__(self, stack, way):
        self._way = way
        self._blocking, self._doomed = set(), set()
        super().__init__(stack.redis_server.port)
        stack.closing(self)
        self.variables = {"FLAGS": way, "FIRST_QUEUE_URL": f"redis://127.0.0.1:{self.port}"}

    def wait_for_fetch(self):
        """Until a live connection has asked for a job, found none, and begun to block."""
        eventually(lambda: self._blocking & self._sockets)

    def park(self):
        """Close every connection, or swallow the main one's packets. New connections work."""
        self.wait_for_fetch()
        if self._way == "never-reconnect":
            self.cut()
        else:
            self._doomed = self._sockets - self._blocking

    def _pump(self, source, sink, is_reply):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if b"\r\nbzpopmin\r\n" in data:
                    self._blocking.update((source, sink))
                if source not in self._doomed:
                    sink.sendall(data)
        self._sockets.discard(source)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)  # Which ends the other direction's pump.
        source.close()


class Lines(Proxy):
    """Stands before Redis, for the library and the agent alike, and can kill some connections.

    The libraries write their commands in small letters, and the agent in capitals.
    """

    _WAITS = re.compile(rb"\r\n(brpoplpush|bzpopmin)\r\n")
    _RUNS_SCRIPTS = re.compile(rb"\r\n(evalsha|eval)\r\n")

    def __init__(self, stack, port=None):
        self._lines = {"blocking": {}, "main": {}}
        self._doomed = set()
        super().__init__(port or stack.redis_server.port)
        stack.closing(self)
        self.connection = {"host": "127.0.0.1", "port": self.port}

    def park(self, kind, queue="store", most=None):
        """Swallow the packets of that queue's connections of one kind. New connections work."""

        def live():
            lines = list(self._lines[kind].items())
            return [it for it, said in lines if it[0] in self._sockets and f":{queue}:" in said]

        for line in eventually(live)[:most]:
            self._doomed.update(line)

    def _pump(self, source, sink, is_reply):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                for kind, command in (("blocking", self._WAITS), ("main", self._RUNS_SCRIPTS)):
                    if not is_reply and command.search(data):
                        said = self._lines[kind].setdefault((source, sink), set())
                        said.update(re.findall(r"(?<=bull):\w+:", data.decode("latin1")))
                if source not in self._doomed:
                    sink.sendall(data)
        self._sockets.discard(source)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        source.close()


def attaching(stack, runtime="node"):
    """The variables that attach the agent, as `watchdog agent` writes it."""
    write_agent(stack.folder / "agent")
    path = stack.folder / "agent/node/attach.cjs"
    if runtime == "bun":
        return {"BUN_OPTIONS": f"--preload={path}", "WATCHDOG_HEALTH_HOST": "127.0.0.1"}
    return {"NODE_OPTIONS": f"--require {path}", "WATCHDOG_HEALTH_HOST": "127.0.0.1"}


class PlainApp(Worker):
    """tests/node/plain.cjs, which takes orders on a port of its own."""

    def __init__(self, name, command, folder, environment):
        health_port = environment["WATCHDOG_HEALTH_PORT"]
        super().__init__(name, command, folder, environment)
        self.port, self.url = int(health_port), f"http://127.0.0.1:{health_port}/health"
        self._own_url = f"http://127.0.0.1:{environment['APP_PORT']}/"

    def order(self, order, queue="store", **details):
        url = self._own_url + quote(json.dumps({"order": order, "queue": queue, **details}))
        answer = eventually(lambda: get(url, 30)[1] or not self.alive)
        assert answer is not True, "it has ended"
        result = json.loads(answer).get("result")
        assert not (isinstance(result, dict) and "error" in result), result
        return result

    def add(self, name="wait", queue="store", options=None, **data):
        return self.order("add", queue, name=name, data=data, options=options or {})

    def state(self, job, queue="store"):
        return self.order("state", queue, id=job)

    def fetches(self, queue="store"):
        assert self.alive
        consumer = self.consumer(queue)
        return consumer.get("fetch_every_s") and not consumer["paused"]

    def runs_a_job(self, queue="store"):
        job = self.add(queue=queue)
        return eventually(lambda: self.state(job, queue) == "completed")

    def stays_well(self, duration_s=LONGER_THAN_A_STALL_S):
        throughout(duration_s, lambda: self.health["local"]["ok"], every_s=0.5)
        assert "unhealthy" not in self.log


def plain_variables(stack, library, connection=None, runtime="node", **variables):
    """In self-exit, and with variables of the app's own that the agent must not read."""
    direct = {"host": "127.0.0.1", "port": stack.redis_server.port}
    return {
        **attaching(stack, runtime),
        "LIBRARY": library and MODULES / library,
        "CONNECTION": json.dumps(connection or direct),
        "PRODUCER": json.dumps(direct),
        "QUEUES": "store",
        "WATCHDOG_HEALTH_PORT": reserve_port(),
        "WATCHDOG_MODE": "self-exit",
        "HEALTH_PORT": reserve_port(),
        "HEALTH_HOST": "the app's own",
        "REPLICA_ID": "the app's own",
        "REDIS_URL": f"redis://127.0.0.1:{reserve_port()}",
        **variables,
    }


def plain(stack, library, connection=None, runtime="node", name="app", app=PLAIN_APP, **variables):
    variables = plain_variables(stack, library, connection, runtime, **variables)
    command = [program(runtime), app]
    return stack.start(name, command, PlainApp, APP_PORT=reserve_port(), **variables)


class Watched:
    """Replicas that one watchdog knows by address alone, as where it has no socket."""

    def __init__(self, stack, services):
        """`services` has the number of replicas of each. A service has a queue of its name."""
        self.stack, self.listen = stack, f"127.0.0.1:{reserve_port()}"
        self._ports = {it: [reserve_port() for _ in range(services[it])] for it in services}

    def watch(self, *flags, mode="self-exit"):
        for service, ports in self._ports.items():
            flags += tuple(f"--target={service}=http://127.0.0.1:{port}" for port in ports)
        self.watchdog = self.stack.watchdog("--mode", mode, *flags, WATCHDOG_LISTEN=self.listen)
        return self.watchdog

    def attached(self, service, library, number=0, runtime="node", **variables):
        variables = {"QUEUES": service, **self._place(service, number), **variables}
        return plain(self.stack, library, None, runtime, f"{service}-{number}", **variables)

    def in_code(self, service, library, number=0, runtime="node", **variables):
        variables |= {"QUEUES": "", "NODE_OPTIONS": None, "BUN_OPTIONS": None}
        variables |= {"REDIS_URL": None, "REPLICA_ID": f"{service}-{number}"}
        app = self.attached(service, library, number, runtime, **variables)
        app.order("explicit", service, **{"from": str(PACKAGE / "src/index.js")})
        return app

    def loop(self, number=0, runtime="node"):
        """Of the service `inbox`."""
        place = self._place("inbox", number)
        place["HEALTH_PORT"] = place.pop("WATCHDOG_HEALTH_PORT")
        return loop_replica(self.stack, runtime, f"inbox-{number}", STEADY=1, **place)

    def all_are_well(self, but_not=()):
        """Returns their boot ids. Those that are attached all have the machine's name."""
        count = sum(map(len, self._ports.values()))

        def boots():
            replicas = status.replicas if (status := self.watchdog.status) else ()
            well = {it.boot_id for it in replicas if it.reason in _WELL}
            return len(well - {*but_not}) == count and well

        return eventually(boots)

    def alert(self, kind, service, **wanted):
        wants = {"service": service, **wanted}.items()

        def find():
            alerts = self.stack.inbox.find("firing", kind)
            return next((it for it in alerts if wants <= it.items()), None)

        return eventually(find)["text"]

    def _place(self, service, number):
        port = self._ports[service][number]
        return {"WATCHDOG_HEALTH_PORT": port, "WATCHDOG_URL": self.listen, "WATCHDOG_MODE": None}


def lead_through_life(stack, app, lines, dead, *, go_down=None, come_back=None):
    """Idle, busy, in each state that looks like a stall, through an outage, and at last parked."""
    tomorrow = {"delay": 86_400_000}
    others = ["idle", "later", "full", "halted", "paused", "closing", "limited"]
    for queue in others[:-1]:
        app.order("consume", queue)
    app.order("consume", "limited", options={"limiter": {"max": 1, "duration": 600_000}})
    eventually(lambda: all(map(app.fetches, ["store", *others])))
    for queue in ("store", "closing", "halted", *["full"] * 4):
        app.add("until", queue, file="done")
    app.add(queue="later", options=tomorrow)
    for _ in range(2):
        app.add(queue="limited")
    eventually(lambda: len(stack.journal("start")) == 7)
    app.order("pause", "halted")
    app.order("pauseAll", "paused")
    app.order("close", "closing")

    app.stays_well()
    reasons = {queue: app.consumer(queue)["paused_reason"] for queue in others[:-1]}
    assert reasons == dict.fromkeys(others[:3]) | {
        "halted": "operator",
        "paused": "operator",
        "closing": "closing",
    }
    assert (app.consumer("full")["in_flight"], app.consumer("full")["concurrency"]) == (3, 3)
    assert app.consumer("limited")["jobs_taken"] == 1
    lists = {it["queue"]: it["waiting"] for it in app.health["shared"]["wait_lists"]}
    assert (lists["full"], lists["idle"]) == (1, 0)
    assert app.health["local"]["problems"] == []
    (stack.folder / "done").touch()
    eventually(lambda: len(stack.journal("end")) == 8 and not app.consumer("closing"))
    # Some versions of BullMQ 5 ignore this until their loop has ended.
    eventually(lambda: app.order("resume", "halted") or app.fetches("halted"), every_s=0.5)

    def redis_is_up():
        return app.health["shared"]["dependencies"]["redis"]["ok"]

    (go_down or stack.redis_server.stop)()
    eventually(lambda: not redis_is_up())
    app.stays_well()
    (come_back or stack.redis_server.start)()
    eventually(redis_is_up)
    jobs = {queue: app.add(queue=queue) for queue in ("store", "halted")}
    eventually(lambda: {app.state(job, queue) for queue, job in jobs.items()} == {"completed"})
    app.stays_well()

    for _ in range(4):
        app.add("until", "full", file="parked")
    eventually(lambda: app.consumer("full")["in_flight"] == 3)
    lines.park(dead)
    eventually(lambda: app.health["replica"]["phase"] == "draining")
    app.order("pid")  # By its answer, the app's own thread has heard of that.
    (stack.folder / "parked").touch()
    assert app.wait() == 75
    assert len(stack.journal("start")) == len(stack.journal("end")) == 13, "none is cut or begun"
    assert "(fetch_parked): no reply from queue store" in app.log


def one_of_two_is_replaced(stack, start, runtime="node"):
    """Drill 41. `start` takes the variables, and runs plain.cjs as a web server and two workers."""
    lines, port, listen = Lines(stack), ports_in_a_row(3), f"127.0.0.1:{reserve_port()}"
    variables = plain_variables(stack, "bull4", lines.connection, runtime, APP_PORT=reserve_port())
    variables |= {"WATCHDOG_HEALTH_PORT": port, "WATCHDOG_URL": listen, "WATCHDOG_MODE": None}
    app = start(variables)
    flags = ("--target", f"worker=http://127.0.0.1:{port}", "--mode", "self-exit")
    watchdog = stack.watchdog(*flags, WATCHDOG_LISTEN=listen, WATCHDOG_REDIS=None)
    eventually(lambda: watchdog.sees_well(2))
    first, second = (
        json.loads(get(f"http://127.0.0.1:{it}/health")[1])["replica"] for it in (port, port + 1)
    )
    assert (first["id"], first["neighbours"]) == (socket.gethostname(), [port + 1])
    assert (second["id"], second["neighbours"]) == (f"{first['id']}:{port + 1}", [port])
    assert first["first_port"] == second["first_port"] == port
    before, web = watchdog.boots, app.order("pid")

    lines.park("blocking", most=1)
    (heal,) = eventually(lambda: [it for it in watchdog.heals if it["outcome"]])
    assert (heal["method"], heal["outcome"]) == ("self-exit", "cured")
    eventually(lambda: watchdog.sees_well(2))
    assert [name for name, it in before.items() if watchdog.boots[name] != it] == [heal["name"]]
    assert app.order("pid") == web
    assert app.runs_a_job()


def in_container(runtime, app=APP.name):
    """The command and the mounts that give any Debian-like image this machine's Node or Bun."""
    mounts = [
        "/usr:/usr:ro",
        f"{program(runtime).parent.parent}:/opt/{runtime}:ro",  # Its libraries may lie beside it.
        f"{ROOT / 'worker'}:/clone/worker:ro",
        f"{APP.parent}:/clone/tests/node:ro",
    ]
    return [f"/opt/{runtime}/bin/{program(runtime).name}", f"/clone/tests/node/{app}"], mounts
