"""Says what was found, what could not be told, and what to run."""

from collections.abc import Iterator, Mapping

from stalldog_agent.urls import WATCHDOG_PORT

from ...text import counted
from ..output import print_table, say
from .compose import OVERRIDE
from .override import FOLDER, Attachment, Override
from .project import Project

_HEADER = ["WORKER", "FOUND BY", "LANGUAGE", "PORT", "STOP GRACE", "RESTART", "SERVERS"]


def print_report(project: Project, override: Override, passed_over: Mapping[str, str]) -> None:
    compose, watchdog = project.compose, override.watchdog
    print_table(_HEADER, [_row(it) for it in override.attachments])
    workers = [it.worker.service.name for it in override.attachments]
    if others := [name for name in project.services if name not in (*workers, *passed_over)]:
        say()
        say(f"Left alone: {', '.join(others)}. To choose yourself, give --service for each worker.")
    about: dict[str, list[str]] = {}
    for name, note in _notes(project, override, passed_over):
        about.setdefault(note, []).append(name)
    say()
    for note, names in about.items():
        say(f"- {', '.join(names)}: {note}")

    beside = f" and {compose.folder / FOLDER}/" if len(override.files) > 1 else ""
    say()
    say(f"Wrote {compose.folder / OVERRIDE}{beside}. To start, and in place of your usual `up`:")
    say(f"{compose.command} up -d", 4)
    say("It only alerts, and has no Docker socket. To see the workers, and to turn healing on:")
    say(f"{compose.command} exec {watchdog} watchdog status", 4)
    say(f"{compose.command} exec {watchdog} watchdog policy set self-exit", 4)
    say("For its page's address:")
    say(f"{compose.command} port {watchdog} {WATCHDOG_PORT}", 4)
    say("With no receiver, alerts go only to its log. To set one, have a line like this in .env:")
    say("WATCHDOG_APPRISE=ntfy://your-topic", 4)


def _row(attachment: Attachment) -> list[str]:
    service, found_by, languages = attachment.worker
    return [
        service.name,
        found_by,
        " and ".join(languages) or "unknown",
        str(attachment.port) if attachment.attached else "NOT ATTACHED",
        service.spec.get("stop_grace_period", "not stated"),
        attachment.restart,
        ", ".join(f"{it.kind} at {it.host}:{it.port}" for it in attachment.servers),
    ]


def _notes(
    project: Project, override: Override, passed_over: Mapping[str, str]
) -> Iterator[tuple[str, str]]:
    if not project.has_engine:
        yield "Docker", "No engine answers, so what the images themselves set is not known."
    if unset := project.compose.unset:  # Such a name may be the rest of a password with a $ in it.
        yield (
            "Compose",
            f"It has no value for {counted(len(unset), 'variable')}; its `config` names them.",
        )
    for name, reason in passed_over.items():
        yield name, f"It looks like a worker, and is left alone, since {reason}."
    for attachment in override.attachments:
        name = attachment.worker.service.name
        if not attachment.worker.languages:
            yield (
                name,
                "Could not tell its language, so it gets the agent for Python, Node and Bun.",
            )
        if not any(it.kind in ("redis", "rabbitmq") for it in attachment.servers):
            yield name, "Could not tell its broker. The agent learns that, and probes it itself."
        if ports := [f"{it.host}:{it.port}" for it in attachment.servers if not it.url]:
            yield (
                name,
                f"The watchdog has no login for {', '.join(ports)}, and probes only the port.",
            )
        yield from ((name, note) for note in attachment.notes)
    yield from ((override.watchdog, note) for note in override.notes)
