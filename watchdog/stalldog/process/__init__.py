"""The life of a watchdog process: stand by, act, stop."""

import asyncio
import contextlib
import gc
import itertools
import os
import resource
import signal
from collections.abc import Callable, Coroutine
from functools import partial
from importlib import import_module
from typing import Any

import uvloop

from stalldog_agent.text import clean
from stalldog_agent.values import ConfigError

from .. import log
from ..act.log import set_up_logging
from ..act.receivers import receivers_for
from ..config import Config
from ..config.sources import unknown_variables
from ..observe.dependencies import probes_for
from ..runtimes import RuntimeContext
from ..runtimes.choose import RuntimeMaker, runtime_makers
from ..status import Status
from ..store.database import Database, StoreError
from ..store.lease import Lease, LeaseLost
from ..supervisor import Supervisor
from ..web.server import OwnServer
from .memory import Heap, put_off_unused_imports

_STANDBY_POLL_S = 0.2
_STORE_PATIENCE_S = 0.25
_STORE_CACHE_KIB = 256
"""A round touches few pages. A larger cache only fills with history, a little each hour."""


def run(config: Config) -> None:
    """Raises `ConfigError` before anything has started, or returns after SIGTERM or SIGINT."""
    set_up_logging(config.log_format)
    put_off_unused_imports()
    heap = Heap()
    if not (makers := runtime_makers(config)):
        raise ConfigError(
            "nothing to watch; give --target SERVICE=URL, --docker or --spawn COMMAND"
        )
    for make_probe in probes_for(config).values():
        make_probe().close()
    receivers_for(config)
    with contextlib.suppress(ValueError, OSError):  # A round opens a connection to each replica.
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2
        )
    server = OwnServer(config)
    for name in unknown_variables(os.environ):
        log.warning("the variable %s is not a setting of the watchdog's", clean(name))
    if config.servers("postgres"):
        with contextlib.suppress(ImportError):  # Its probe says so.
            import_module("psycopg")
    gc.freeze()  # So that no collection walks all that has been imported.
    uvloop.run(_until_signalled(partial(_serve, config, makers, server, heap)))


async def _until_signalled(serve: Callable[[], Coroutine[Any, Any, None]]) -> None:
    serving = asyncio.create_task(serve())
    stopping = False  # Not `serving.cancelling()`, which each timeout in that task makes true too.

    def stop() -> None:
        nonlocal stopping
        if not stopping:  # A second signal must not cut the replicas' drain short.
            stopping = True
            log.info("stopping")
            serving.cancel()

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop)
    with contextlib.suppress(asyncio.CancelledError):
        await serving


async def _serve(config: Config, makers: list[RuntimeMaker], server: OwnServer, heap: Heap) -> None:
    database = Database(config.state, patience_s=_STORE_PATIENCE_S, cache_kib=_STORE_CACHE_KIB)
    lease = Lease(database)

    def on_round(status: Status) -> None:
        server.on_round(status)
        heap.after_round(len(status.replicas))

    while True:
        await _stand_by(lease, server)
        log.info("watching, in mode %s unless a policy or a label says otherwise", config.mode)
        woken = asyncio.Event()
        runtimes = [make(RuntimeContext(database.clock, woken.set, server.url)) for make in makers]
        try:
            served = on_round, server.on_orders, server.goodbyes
            await Supervisor(config, lease, database, runtimes, woken, *served).run()
        except* LeaseLost:
            log.warning("another watchdog has taken over")
        finally:
            lease.release()
            server.stop_expecting_rounds()
            await asyncio.gather(*(runtime.close() for runtime in runtimes))


async def _stand_by(lease: Lease, server: OwnServer) -> None:
    """Returns when this process should watch: with the lease, or without if none can be written."""
    failures = 0
    for poll in itertools.count():
        server.on_standby_poll()
        try:
            if lease.try_to_take():
                return
            failures = 0
        except StoreError as error:
            failures += 1  # Two watchdogs that start together get in each other's way at first.
            if failures == 3:
                log.error("cannot write the state, so nothing will be healed: %s", error)
                return
        if poll == 0 and not failures:
            log.info("standing by: another watchdog holds the lease")
        await asyncio.sleep(_STANDBY_POLL_S)
