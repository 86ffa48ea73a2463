"""How people reach this watchdog, so that a suggested command works as pasted."""

import os
import secrets
import shlex
import shutil
import socket
import sys
from pathlib import Path

from .config import Config, usual_state
from .decide.facts import Contact
from .decide.verdicts.identity import CONTAINER_ID
from .runtimes.engine_dns import engine_program, in_a_container, in_a_pod, kubectl


def contact_of(config: Config) -> Contact:
    return Contact(cli=cli_of(config), page_url=config.page_url, watchdog_id=secrets.token_hex(4))


def cli_of(config: Config) -> str:
    prefix, program = way_in(config), "watchdog"
    if not shutil.which(program) and (ours := Path(sys.executable).with_name(program)).exists():
        program = str(ours)
    # A command in a container gets its variables. One in another shell may get none of ours.
    given = prefix and os.environ.get("WATCHDOG_STATE", "").strip()
    usual = Path(given) if given else usual_state(os.environ)
    state = [] if usual == config.state else ["env", f"WATCHDOG_STATE={config.state.absolute()}"]
    return f"{prefix} {shlex.join([*state, program])}".strip()


def way_in(config: Config) -> str:
    """The command that enters this watchdog's container. Empty where it is in none."""
    host = socket.gethostname()
    if config.exec_prefix:
        return " ".join(config.exec_prefix.split())  # Also the no-break spaces of a web page.
    if in_a_pod():
        return shlex.join([*kubectl("exec"), host, "--"])
    known = in_a_container() and CONTAINER_ID.fullmatch(host)
    return f"{engine_program()} exec {host}" if known else ""
