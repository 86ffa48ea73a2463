"""What the shell offers on Tab."""

import contextlib
import os
import shlex
from collections.abc import Callable

from stalldog_agent.values import ConfigError, Mode

from ..config import load
from ..store.database import StoreError
from .output import Failure
from .state import State


def modes() -> list[str]:
    return [mode.value for mode in Mode]


def services() -> list[str]:
    return _offer(lambda state: state.services)


def replicas() -> list[str]:
    return _offer(lambda state: [replica.replica for replica in state.last_round.replicas])


def _offer(names: Callable[[State], list[str]]) -> list[str]:
    """Only what is harmless, since the shell puts a completion on the command line unquoted."""
    with contextlib.suppress(ConfigError, StoreError, Failure):
        return [name for name in names(State(load({}, os.environ))) if shlex.quote(name) == name]
    return []
