"""`watchdog incidents`."""

import json
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from stalldog_agent.text import clean, printable, redact
from stalldog_agent.values import ConfigError, as_count, as_duration, as_text, setting

from ..store.incidents import Incidents
from ..text import span
from .options import JsonFlag, Service, with_state
from .output import print_json, print_table, say
from .state import State


@with_state
def incidents(
    state: State,
    which: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Show this one in full, or the `last`.")
    ] = None,
    since: Annotated[str, typer.Option(metavar="TIME", help="How far back to look.")] = "30d",
    service: Service = None,
    limit: Annotated[str, typer.Option(metavar="N", help="List no more than this.")] = "50",
    as_json: JsonFlag = False,
) -> None:
    """List past alerts, or show one's timeline and evidence."""
    since_s, most = setting("--since", as_duration, since), setting("--limit", as_count, limit)
    stored = Incidents(state.database, state.last_round.at)
    if which is not None:
        prefix = as_text(which).lower()
        found = stored.in_full("" if prefix == "last" else prefix)
        if not found or (len(found) > 1 and prefix != "last"):
            many, listing = "more than one" if found else "no", state.command("incidents")
            raise ConfigError(f"{many} incident has the id {which!r}; see: {listing}")
        # A process id or a container's name that it fired with may be another's by now.
        now = {alert.id: alert.command for alert in state.last_round.alerts if state.running}
        print_json(found[0]) if as_json else _show(found[0], now.get(found[0]["id"]))
        return
    if unknown := state.never_seen(service):
        raise ConfigError(f"--service: {unknown}")
    listed = stored.latest(state.now - since_s, service, most + 1)
    if as_json:
        print_json({"incidents": listed[:most], "more": len(listed) > most})
    elif listed:
        header = ["ID", "OPENED", "KIND", "SEVERITY", "SERVICE", "ABOUT", "LASTED", "ENDED"]
        print_table(header, [_row(incident) for incident in listed[:most]])
        if len(listed) > most:
            say("There are older ones; raise --limit to see them.")
    else:
        say(f"No alert has fired in {span(since_s)}.")


def _row(incident: dict[str, Any]) -> list[str]:
    evidence = incident["evidence"]
    about = incident["replica"] or evidence.get("dependency") or evidence.get("queue")
    said = [incident[name] or "" for name in ("id", "opened_at", "kind", "severity", "service")]
    return [*said, clean(about or "", 60), span(incident["lasted_s"]), incident["ended"]]


def _show(incident: dict[str, Any], command: str | None) -> None:
    say("{id}: {kind}, {severity}, {ended} ({0})".format(span(incident["lasted_s"]), **incident))
    say()
    print_table([], [[step["at"], step["text"]] for step in incident["timeline"]])
    if command:
        say()
        say(f"Next: {command}")
    if stacks := incident["evidence"].get("stacks"):
        _quote("The stacks when it fired", "\n".join(_stack_lines(stacks)))
    if logs := incident["evidence"].get("logs"):
        _quote("The log when it fired", logs)
    if health := incident["evidence"].get("health"):
        _quote("The health answer when it fired", json.dumps(health, indent=2))
    for heal in incident["heals"]:
        before = f"before the {heal['method']} of {heal['replica']} at {heal['started_at']}"
        if heal["cut"]:
            title = f"Jobs cut or stranded by the {heal['method']} at {heal['started_at']}"
            _quote(title, "\n".join(map(_job_line, heal["cut"])))
        if heal["stacks"] and heal["stacks"] != stacks:
            _quote(f"The stacks {before}", "\n".join(_stack_lines(heal["stacks"])))
        if heal["health"] and not health:
            _quote(f"The last health answer {before}", json.dumps(heal["health"], indent=2))
        if heal["logs"]:
            _quote(f"The log {before}", heal["logs"])


def _stack_lines(stacks: list[dict[str, Any]]) -> Iterator[str]:
    """The innermost frame first, with a mark on the app's own."""
    for stack in stacks:
        title = stack["title"] + (f" ({stack['count']} alike)" if stack["count"] > 1 else "")
        title += "".join(f", job {job['id']} ({job['name']})" for job in stack["jobs"])
        yield clean(title + (f", waits on {stack['waits_on']}" if stack["waits_on"] else ""))
        for frame in stack["frames"]:
            place = clean("{file}:{line} in {function}".format(**frame))
            yield f"  {'>' if frame['own'] else ' '} {place}"


def _job_line(job: dict[str, Any]) -> str:
    fate = "cut" if job["started"] else "stranded"
    return clean(f"{fate}: {job['queue']} {job['id']} {job['name']}")


def _quote(title: str, text: str) -> None:
    """Each line is set off, so that none can pass for one of ours."""
    say()
    say(f"{title}:")
    for line in redact(text).expandtabs().splitlines():
        print(f"  | {printable(line)}")
