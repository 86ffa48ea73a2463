"""`watchdog alerts`."""

import typer

from stalldog_agent.values import ConfigError

from ..config import Config
from ..contact import cli_of
from .options import with_config
from .output import print_table

app = typer.Typer(help="Check that alerts arrive.", rich_markup_mode=None)


@app.command()
@with_config("webhook", "alertmanager", "apprise", "config")
def test(config: Config) -> None:
    """Send each receiver a test alert, and resolve it. Exits 1 if one does not take it."""
    import asyncio

    from ..act.receivers import receivers_for
    from ..act.test_alert import try_out

    receivers = list(receivers_for(config).values())
    if not receivers:
        raise ConfigError(
            "no receiver is set; give --webhook, --alertmanager or --apprise, "
            "or their variables or keys"
        )
    problems = asyncio.run(try_out(receivers, cli_of(config)))
    rows = []
    for receiver, why in zip(receivers, problems, strict=True):
        gets = "all" if receiver.least == "warning" else receiver.least
        rows.append([receiver.label, gets, f"FAILED: {why}" if why else "ok"])
    print_table(["RECEIVER", "GETS", "RESULT"], rows)
    raise typer.Exit(1 if any(problems) else 0)
