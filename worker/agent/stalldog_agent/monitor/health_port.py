"""The health port: the one that was asked for, or else the next that is free."""

from __future__ import annotations

import contextlib
import os
import socket

from .. import log, threads
from ..contract import PORTS_TRIED
from ..helper.surroundings import name_of_port
from ..serve import listen
from ..settings import Settings
from ..values import ConfigError
from .files import OwnFile, fill_standard_streams


class HealthPort:
    def __init__(self, settings: Settings) -> None:
        self.number = settings.health_port
        self.first = None if settings.port_is_fixed else settings.health_port
        self.listeners: list[OwnFile] = []
        """Empty if no port could be had."""
        self._settings = settings
        self._marks: list[OwnFile] = []
        os.register_at_fork(after_in_child=self.close)  # Or a child would keep it from a successor.

    def open(self) -> None:
        self.close()
        fill_standard_streams()
        settings, errors = self._settings, []
        for port in range(self.number, 65536)[: PORTS_TRIED if self.first else 1]:
            try:
                self.listeners = [OwnFile(listen(settings.health_host, port).detach())]
            except OSError as error:
                errors.append(error)
            else:
                self.number = port
                return self._mark()
        if "HEALTH_PORT" in settings.required:
            raise ConfigError(f"HEALTH_PORT: {errors[0]}; choose another port")
        advice = "so no watchdog sees this process; set WATCHDOG_HEALTH_PORT to a free port"
        log.warning("stalldog: going on without a health port: %s, %s", errors[0], advice)

    def close(self) -> None:
        for files in (self.listeners, self._marks):
            while files:
                files.pop().close()

    def _mark(self) -> None:
        make = threads.unpatched("socket", "socket")
        with contextlib.suppress(OSError), make(socket.AF_UNIX) as mark:
            if self.first:
                mark.bind("\0" + name_of_port(self.first, self.number))
                self._marks = [OwnFile(mark.detach())]
