"""`stalldog-worker MODULE:APP [COMMAND]`."""

import argparse
import importlib
import os
import sys
from importlib.metadata import version
from typing import NoReturn

from stalldog_agent.text import clean, log_to_stderr
from stalldog_agent.values import ConfigError

from . import commands
from .app import App


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {clean(message)}\n")


def main() -> None:
    parser = _Parser(
        prog="stalldog-worker",
        description="Run an app's tasks or, with a command, manage its jobs. Reads REDIS_URL, "
        "DATABASE_URL, HEALTH_PORT, REPLICA_ID and WATCHDOG_MODE from the environment.",
    )
    parser.add_argument("--version", action="version", version=f"stalldog {version('stalldog')}")
    parser.add_argument("app", metavar="MODULE:APP", help="where the App is, such as tasks:app")
    commands.add_to(parser)
    arguments = parser.parse_args()
    try:
        app = load_app(arguments.app)
        log_to_stderr()
        if arguments.command:
            commands.run(app, arguments)
        else:
            app.run()
    except ConfigError as error:
        parser.error(str(error))
    except commands.Failed as error:
        parser.exit(1, f"{parser.prog}: {clean(str(error))}\n")


def load_app(path: str) -> App:
    module_name, _, attribute = path.partition(":")
    names = [*module_name.split("."), attribute]
    if not all(name.isidentifier() for name in names) or module_name.endswith(".py"):
        raise ConfigError(f"cannot use {path!r}: write MODULE:APP, such as tasks:app for tasks.py")
    sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # A fault inside the app's own code deserves its traceback.
        raise ConfigError(f"no module named {module_name} in {os.getcwd()} or installed") from None
    app = getattr(module, attribute, None)
    if not isinstance(app, App):
        found = [f"{module_name}:{key}" for key, it in vars(module).items() if isinstance(it, App)]
        advice = f"try {found[0]}" if found else f"{module_name} has none"
        raise ConfigError(f"{path} is not a stalldog_worker.App; {advice}")
    return app
