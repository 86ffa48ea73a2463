"""Turns the table of settings into flags, so that each is declared once."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Annotated, Any

import typer

from stalldog_agent.values import as_bool

from .. import autoheal
from ..config import load
from ..config.settings import OPTIONS, Option
from .completion import replicas, services
from .state import State

Command = Callable[..., None]

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Service = Annotated[
    str | None, typer.Option(metavar="NAME", help="Only this service.", autocompletion=services)
]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why; kept with who and when.")]
ReplicaName = Annotated[
    str, typer.Argument(metavar="REPLICA", help="As in `status`.", autocompletion=replicas)
]


def with_config(*names: str) -> Callable[[Command], Command]:
    """Give a command these settings' flags, or all, and pass it the `Config` that results."""
    options = [option for option in OPTIONS if not names or option.name in names]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(**arguments: Any) -> None:
            flags = {option.name: arguments.pop(option.name) for option in options}
            command(load(flags, os.environ, **autoheal.translate(os.environ)), **arguments)

        own = list(inspect.signature(command).parameters.values())[1:]
        parameters = [*own, *map(_parameter, options)]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate


def with_state(command: Command) -> Command:
    """For a command that works through the state folder."""
    call = functools.wraps(command)(lambda config, **rest: command(State(config), **rest))
    return with_config("state", "config")(call)


def _parameter(option: Option) -> inspect.Parameter:
    kind: Any = list[str] | None if option.many else str | None
    help = option.help + (f" (default {option.default})." if option.default else ".")
    flag = typer.Option(option.flag, metavar=option.metavar, help=help, show_default=False)
    if option.parse is as_bool:
        both = f"{option.flag}/--no-{option.flag[2:]}"
        kind, flag = bool | None, typer.Option(both, help=help, show_default=False)
    return inspect.Parameter(
        option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, flag]
    )
