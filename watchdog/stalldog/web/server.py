"""The watchdog's own HTTP server, and its exit when its loop stops turning."""

import faulthandler
import os
import threading
import time
from collections import deque
from http import HTTPStatus

import msgspec

from stalldog_agent.contract import SELF_EXIT_CODE
from stalldog_agent.serve import NOT_FOUND, Request, Response, Server, listen
from stalldog_agent.values import ConfigError

from .. import log
from ..act.publisher import Table
from ..config import Config
from ..config.settings import DEFAULT_LISTEN
from ..config.values import as_address
from ..status import Status
from . import page
from .access import check_token, is_exposed
from .orders import orders_for

_STEP_S = 1.0
_MOST_GOODBYES = 1000


class OwnServer:
    def __init__(self, config: Config) -> None:
        self.status: Status | None = None
        self.url: str | None = None
        self.goodbyes: deque[str] = deque(maxlen=_MOST_GOODBYES)
        self._orders: Table | None = None
        self._role = "standby"
        self._stuck_after_s = 3 * config.timings.interval_s + 5
        self._quiet_s = 0.0
        self._state = config.state
        self._token = config.token
        self._routes: dict[str, page.Route] = {"/health": self._health, "/metrics": self._metrics}
        self._routes |= page.routes(config, lambda: self.status)
        if is_exposed(config):
            log.warning("whoever reaches --listen can read the page; --token would guard it")
        try:
            listener = listen(*(config.listen or as_address(DEFAULT_LISTEN)))
            Server(listener, self._answer)
            self.url = _local_url(*listener.getsockname()[:2])
        except OSError as error:
            if config.listen:
                raise ConfigError(f"--listen: {error}; choose another port") from None
            log.warning("serving no HTTP: %s", error)
        threading.Thread(target=self._guard, name="stalldog-guard", daemon=True).start()

    def on_round(self, status: Status) -> None:
        self._role, self.status, self._quiet_s = "active", status, 0.0

    def on_orders(self, table: Table) -> None:
        self._orders = table

    def on_standby_poll(self) -> None:
        self._role, self.status, self._quiet_s = "standby", None, 0.0

    def stop_expecting_rounds(self) -> None:
        self._role, self._orders = "stopping", None

    def _answer(self, request: Request) -> Response:
        if self._token and (refusal := check_token(request, self._token)):
            return refusal
        if request.path == "/orders":
            return orders_for(request.query, self._orders, self.goodbyes.append)
        return self._routes.get(request.path, lambda _: NOT_FOUND)(request.query)

    def _health(self, query: str) -> Response:
        ok = self._quiet_s < self._stuck_after_s
        body = {"status": "healthy" if ok else "unhealthy", "role": self._role}
        status = HTTPStatus.OK if ok else HTTPStatus.SERVICE_UNAVAILABLE
        return Response(status, msgspec.json.encode(body))

    def _metrics(self, query: str) -> Response:
        from .metrics import render

        return render(self.status, self._state)

    def _guard(self) -> None:
        # It counts its own steps, not the clock, so that time spent suspended is not held against
        # the loop. `/health` fails first, which leaves a scraper the time to see why.
        while self._quiet_s < 1.5 * self._stuck_after_s:
            time.sleep(_STEP_S)
            self._quiet_s += 0 if self._role == "stopping" else _STEP_S
        # The loop may be stuck on a write to a full standard error, so the exit must not wait.
        threading.Timer(1, os._exit, [SELF_EXIT_CODE]).start()
        os.write(2, b"stalldog: the watchdog's loop has stopped turning; exiting\n")
        faulthandler.dump_traceback(file=2, all_threads=True)


def _local_url(address: str, port: int) -> str:
    host = "127.0.0.1" if address in ("0.0.0.0", "::") else address  # `listen` makes :: take both.
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
