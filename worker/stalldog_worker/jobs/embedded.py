"""A worker inside a process that does other work, and handles its own signals."""

import asyncio
import signal
import threading

import uvloop

from .app_config import AppConfig
from .runner import Runner


class Embedded:
    """`async with` takes jobs on the running loop, and `with` on a thread of its own.

    The end of the block drains, as a signal does in `App.run`. A process does this once.
    """

    def __init__(self, app: AppConfig) -> None:
        self._runner = Runner(app, embedded=True)

    async def __aenter__(self) -> None:
        self._runner.start(asyncio.get_running_loop())
        self._task = asyncio.create_task(self._runner.work_until_stopped())

    async def __aexit__(self, kind: object, error: BaseException | None, _: object) -> None:
        self._runner.stop(crashed=_is_crash(error))
        await self._task

    def __enter__(self) -> None:
        loop = uvloop.new_event_loop()
        self._runner.start(loop)
        self._thread = threading.Thread(
            target=lambda: loop.run_until_complete(self._runner.work_until_stopped()),
            name="stalldog-jobs",
            daemon=True,
        )
        self._thread.start()

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        self._runner.stop(crashed=_is_crash(error))
        self._thread.join()


def _is_crash(error: BaseException | None) -> bool:
    if isinstance(error, SystemExit):
        return error.code not in (None, 0, 128 + signal.SIGINT, 128 + signal.SIGTERM)
    return isinstance(error, Exception)
