"""What the shell offers on Tab."""

import contextlib
import os
import shlex

from stalldog_agent.values import ConfigError, Mode

from ..config import load
from ..store.database import StoreError
from .state import State


def modes() -> list[str]:
    return [mode.value for mode in Mode]


def services() -> list[str]:
    return _harmless(state.services if (state := _state()) else [])


def replicas() -> list[str]:
    status = state.status if (state := _state()) else None
    return _harmless([replica.replica for replica in status.replicas] if status else [])


def _state() -> State | None:
    with contextlib.suppress(ConfigError, StoreError):
        return State(load({}, os.environ))
    return None


def _harmless(names: list[str]) -> list[str]:
    """The shell puts a completion on the command line unquoted."""
    return [name for name in names if shlex.quote(name) == name]
