"""`watchdog why`. It runs the real rules again, on the facts that the last round stored."""

from collections.abc import Callable, Iterator
from typing import Any

from stalldog_agent.contract import Consumer

from ..config import Config
from ..decide.verdicts.rules import RULES, Case, diagnose
from ..text import span
from .options import JsonFlag, ReplicaName, Service, with_config
from .output import print_json, print_table, say, warn
from .state import State


@with_config("state", "config")
def why(
    config: Config, replica: ReplicaName, service: Service = None, as_json: JsonFlag = False
) -> None:
    """Walk the rules for one replica, with its numbers."""
    state = State(config)
    it = state.replica(replica, service)
    rules = list(walk(state.case(it)))
    if as_json:
        named = ("service", "replica", "verdict", "reason", "text", "mode", "mode_source", "action")
        print_json({name: getattr(it, name) for name in named} | {"rules": rules})
    else:
        say(f"{it.replica} of {it.service} is {it.verdict} ({it.reason}): {it.text}.")
        say()
        rows = [
            ["" if n else rule["rule"].replace("_", " "), "" if n else rule["result"], fact]
            for rule in rules
            for n, fact in enumerate(rule["facts"])
        ]
        print_table(["RULE", "MATCHES", "FACTS"], rows, blank="")
        say()
        say(f"The mode is {it.mode}, from the {it.mode_source}.")
        say(f"Now: {it.action}." if it.action else "There is no confirmed fault to act on.")
    if state.absence:
        warn(state.absence)


def walk(case: Case) -> Iterator[dict[str, Any]]:
    matched = False
    for rule in RULES:
        finding = None if matched else rule(case)
        facts = [finding.text] if finding else []
        if rule.__name__ in _FACTS and (not finding or rule.__name__ == "stalled"):
            facts += _FACTS[rule.__name__](case)
        result = "not asked" if matched else "yes" if finding else "no"
        yield {"rule": rule.__name__, "result": result, "facts": facts or [""]}
        matched = matched or finding is not None


def _ignored(case: Case) -> Iterator[str]:
    yield "it is no one-off, and nobody has paused or stopped it"


def _starting_or_draining(case: Case) -> Iterator[str]:
    it = case.health.replica if case.health else None
    phase = f"phase {it.phase}, up for {span(it.uptime_s)}" if it else "it gave no phase"
    yield f"{phase}; start_grace is {span(case.timings.start_grace_s)}"


def _unobservable(case: Case) -> Iterator[str]:
    answer = "a valid answer" if case.health else case.sample.detail if case.sample else "none yet"
    yield f"last check: {answer}; heartbeat: {'fresh' if case.heartbeat_fresh else 'none seen'}"


def _held(case: Case) -> Iterator[str]:
    said = case.health.shared.dependencies if case.health else {}
    states = []
    for name in filter(case.needs, sorted({*case.readings, *case.outages, *said})):
        outage, judge = (
            case.outages.get(name),
            "probed" if name in case.readings else "as replicas say",
        )
        back = f"up for {span(case.now - outage.last_down_at)}" if outage else "up"
        states.append(f"{name} {'down' if outage and outage.down else back} ({judge})")
    known = ", ".join(states) or "no dependency is known"
    yield f"{known}; settle is {span(case.timings.settle_s)}"


def _frozen(case: Case) -> Iterator[str]:
    silent = case.track.silent
    state = f"silent for {span(case.now - silent.since)}" if silent else "it is not silent"
    yield f"{state}; frozen_after is {span(case.timings.frozen_after_s)}"


def _isolated(case: Case) -> Iterator[str]:
    down = [f"{name} for {span(case.now - at)}" for name, at in case.track.down_since.items()]
    state = f"it cannot reach {', '.join(down)}" if down else "it reports no dependency down"
    yield f"{state}; stall_after is {span(case.timings.stall_after_s)}"


def _behind_a_lock(case: Case) -> Iterator[str]:
    wait = case.track.lock_wait
    yield f"it is not stalled by {wait.lock.text}" if wait else "it is not seen to wait for a lock"


def _stalled(case: Case) -> Iterator[str]:
    if check := case.replica.check:
        yield f"Docker says {check.status}; after a hold that counts in {span(check.cycle_s)}"
        return
    for consumer in case.health.local.consumers if case.health else ():
        slots = f"{consumer.in_flight} of {consumer.concurrency} slots in use"
        yield f"{consumer.queue}: {_silence(consumer, case)}; {slots}, {consumer.overdue} overdue"
    faulty = diagnose(case).track.faulty
    yield (
        f"watched with no excuse for {span(max(0.0, case.clock_s))}; "
        f"faulty checks in a row: {faulty.checks if faulty else 0}, "
        f"and failures is {case.timings.failures}"
    )


def _silence(it: Consumer, case: Case) -> str:
    if not it.running or it.paused:
        return "paused" if it.running else "stopped"
    if it.fetch_silence_s is None or it.fetch_every_s is None:
        return "no fetch signal"
    normal_s, extra_s = it.fetch_every_s, case.timings.stall_after_s
    return (
        f"silent for {span(it.fetch_silence_s)}, and the limit is {span(normal_s + extra_s)} "
        f"({span(normal_s)} normal + {span(extra_s)} stall_after)"
    )


_FACTS: dict[str, Callable[[Case], Iterator[str]]] = {
    "ignored": _ignored,
    "starting_or_draining": _starting_or_draining,
    "unobservable": _unobservable,
    "held": _held,
    "frozen": _frozen,
    "isolated": _isolated,
    "behind_a_lock": _behind_a_lock,
    "stalled": _stalled,
}
"""By the name of the rule: the numbers that it looks at."""
