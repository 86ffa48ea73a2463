"""The `watchdog` command. Each command imports what it needs, so that the small ones start fast."""

import sys
from functools import cache
from importlib import import_module
from typing import Annotated

import typer

from stalldog_agent.text import clean
from stalldog_agent.values import ConfigError

from ..config import Config
from ..store.database import StoreError
from .options import with_config
from .output import Failure

_GROUPS = ("alerts", "policy")
_IN_MODULES = ("init", "status", "why", "restart", "wait", "incidents", "report", "agent", *_GROUPS)

app = typer.Typer(
    name="watchdog",
    help="Brings back a queue-worker replica that has stopped taking jobs.",
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"stalldog {version('stalldog')}")
        raise typer.Exit


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    if context.invoked_subcommand is None:
        print(context.get_help())
        raise typer.Exit(2)


@app.command()
@with_config()
def run(config: Config) -> None:
    """Watch replicas, and alert or heal as the mode allows.

    Each option is also the variable WATCHDOG_<NAME> and a key of watchdog.toml.
    """
    from .. import process

    process.run(config)


@app.command()
def demo() -> None:
    """Park a real worker, stop its database, and see what happens. Needs no Docker."""
    from .demo.script import run_demo

    raise typer.Exit(run_demo())


@app.command()
@with_config()
def doctor(config: Config) -> None:
    """Check the set-up, and say how to fix it. Exits 1 if it finds a problem.

    Give it the settings that `run` gets, or run it where the watchdog runs.
    """
    from .doctor import examine

    raise typer.Exit(examine(config))


@cache
def _add(name: str) -> None:
    module = import_module(f".{name}", __name__)
    if name in _GROUPS:
        app.add_typer(module.app, name=name)
    else:
        app.command()(getattr(module, name))


def main() -> None:
    # All of them only for help, completion or a mistyped name. `run` would carry them for good.
    if (typed := "".join(sys.argv[1:2])) != "run":
        for name in [typed] if typed in _IN_MODULES else _IN_MODULES:
            _add(name)
    try:
        sys.exit(app(prog_name="watchdog", standalone_mode=False))
    except ConfigError as error:
        message, code = str(error), 2
    except Failure as error:
        message, code = str(error), 1
    except StoreError as error:
        message, code = f"cannot use the state: {error}", 1
    except typer.TyperException as error:
        message, code = error.format_message(), error.exit_code
    print(f"watchdog: {clean(message)}", file=sys.stderr)
    sys.exit(code)
