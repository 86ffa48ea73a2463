"""Are there replicas, do they answer, and can their mode do what it says?"""

import asyncio
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from stalldog_agent.values import Mode

from ...config import Config
from ...decide.facts import Limits, Replica, Sample, Trouble
from ...decide.policy import Policy
from ...decide.round import Memory, decide
from ...decide.verdicts.rules import Case
from ...observe.dependencies import Dependencies
from ...observe.health import ANOTHERS_CHECK
from ...observe.observer import Observer
from ...runtimes import Runtime, RuntimeContext
from ...runtimes.choose import runtime_makers
from .note import Level, Note

_PORT_FIX = (
    "The replica's WATCHDOG_HEALTH_PORT or HEALTH_PORT (4002 unless set) must be the port in the "
    "target's URL or in its watchdog.port label, and its HEALTH_HOST must not be loopback."
)
_ANOTHERS_FIX = (
    "It says nothing of the fetch loop. Attach the agent, as `watchdog init` does, and target its "
    "/health, on port 4002 unless set. To go by the app's own check, see "
    "docs/how-to/use-docker-health-check.md."
)
_FIXES = {
    Trouble.REFUSED: f"See that it runs, and look for `stalldog:` in its log. {_PORT_FIX}",
    Trouble.NOT_CONTRACT: f"Something else answers there, or wants a password. {_PORT_FIX}",
    Trouble.NO_ANSWER: "It may be frozen; look at its log.",
    Trouble.UNREACHABLE: "Put the watchdog on a network that the replica is on.",
}


async def look(config: Config) -> tuple[list[Case], list[Runtime]]:
    """Find and ask the replicas once, as a round does. It spawns none."""
    clock = time.monotonic
    at_once = config.docker_options._replace(start_delay_s=0)
    makers = runtime_makers(replace(config, spawn=None, docker_options=at_once))
    runtimes = [make(RuntimeContext(clock)) for make in makers]
    observer = Observer(runtimes, Dependencies({}, clock), config.limits, clock)
    await asyncio.gather(*(runtime.refresh() for runtime in runtimes))
    await asyncio.gather(*map(observer.recheck, observer.take_facts().replicas))
    await asyncio.gather(*(runtime.close() for runtime in runtimes))
    decision = decide(Memory(), observer.take_facts(), Policy(), config.limits)
    return [diagnosis.case for diagnosis in decision.diagnoses.values()], runtimes


def check_found(config: Config, replicas: Sequence[Replica], problem: str | None) -> Iterator[Note]:
    if problem:
        fix = "Use the Compose service's name as the host, and share a network with it."
        yield Note("problem", f"no replica matches a target: {problem}", fix)
    elif not replicas:
        fix = "Give --target SERVICE=URL, --docker or --spawn COMMAND."
        if config.docker:
            fix = 'Give each worker the label watchdog.enable: "true", and start it.'
        yield Note("problem", "no replica is found", fix)
    services = {replica.service for replica in replicas}
    targeted = {target.service for target in config.target}
    for name in sorted(targeted - services) if services and not problem else ():
        fix = "See that it runs, and that the target's host is its Compose service's name."
        level: Level = "note" if config.of(name).min_replicas == 0 else "problem"
        yield Note(level, f"no replica of {name} is found: its name has no address yet", fix)
    for name in sorted(config.limits.services.keys() - services - targeted) if services else ():
        text = f"there are settings for a service {name}, and no replica of it"
        yield Note("warning", text, f"The services are: {', '.join(sorted(services))}.")


def check_answer(replica: Replica, sample: Sample | None) -> Note:
    who = f"{replica.name} of {replica.service}"
    if replica.misconfigured:
        return Note("problem", f"{who}: {replica.misconfigured}", "Correct the label.")
    if replica.check:
        return Note("ok", f"{who} is judged by Docker, which says {replica.check.status}")
    if sample and sample.trouble:
        text = f"the health port of {who} cannot be used: {sample.detail}"
        fix = _ANOTHERS_FIX if sample.detail == ANOTHERS_CHECK else _FIXES[sample.trouble]
        return Note("problem", text, fix)
    if sample is None or sample.health is None:
        return Note("unknown", f"whether {who} answers", "Try again in a moment.")
    return Note("ok", f"{who} answers")


def check_signals(case: Case) -> Iterator[Note]:
    if case.health is None or case.replica.check:
        return
    who = f"{case.replica.name} of {case.replica.service}"
    if case.health.replica.phase == "starting":
        yield Note("unknown", f"whether {who} fetches: it is starting", "Try again in a moment.")
        return
    if not case.consumers:
        yield Note("warning", f"{who} reports no fetch loop", "See docs/reference/health.md.")
    for consumer in case.consumers:
        if consumer.fetch_silence_s is None:
            text = f"{who} gives no fetch signal for {consumer.queue}, so a parked loop goes unseen"
            if consumer.no_signal:
                yield Note("warning", f"{text}: {consumer.no_signal}")
            else:
                yield Note("warning", text, "docs/tested.md has the versions that give one.")


def check_job_limits(case: Case, limits: Limits) -> Iterator[Note]:
    stated = limits.job_timeouts
    for consumer in case.consumers if "*" not in stated else ():
        if not (consumer.limits_every_job or stated.keys() >= {*consumer.queue.split(",")}):
            which = "other tasks of " if stated else ""
            text = f"no job limit is known for {which}{case.replica.service}"
            fix = "To have one healed, set WATCHDOG_JOB_TIMEOUT; the report suggests values."
            yield Note("note", f"{text}, so a job that hangs only gets an alert", fix)


def check_mode(case: Case, mode: Mode) -> Iterator[Note]:
    replica = case.replica
    who = f"{replica.service} is in {mode}"
    if mode.exits and replica.cannot_exit:
        text = f"{who}, and {replica.name} cannot exit: {replica.cannot_exit}"
        fix = "Use the mode restart."
        if "restart policy" in replica.cannot_exit:
            fix = "Set restart: always on it, and create it anew."
        elif "restart_shared" in replica.cannot_exit:
            fix = "Run the worker under a process supervisor, or turn restart_shared on."
        has_fallback = mode.restarts and not replica.cannot_restart
        yield Note("warning" if has_fallback else "problem", text, fix)
    elif mode.exits and replica.incarnation is None and replica.manager != "Kubernetes":
        text = f"the restart policy and stop grace of {replica.service}, since there is no socket"
        fix = f"In {mode} it needs a restart policy, or it stays down after an exit."
        yield Note("unknown", text, fix)
    if mode is Mode.RESTART and replica.cannot_restart:
        text = f"{who}, and {replica.name} cannot be restarted: {replica.cannot_restart}"
        fix = "Give --docker and mount the socket, or use the mode self-exit."
        if replica.manager:
            fix = "Use the mode self-exit."
        elif "restart_shared" in replica.cannot_restart:
            fix = "Use the mode self-exit or auto, which replaces the one process."
        yield Note("problem", text, fix)
