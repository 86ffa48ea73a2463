"""`watchdog why`. It runs the real rules again, on the facts that the last round stored."""

from collections.abc import Iterator
from typing import Any

from ..decide.verdicts.rules import RULES, Case
from ..text import span
from .options import JsonFlag, ReplicaName, Service, with_state
from .output import print_json, print_table, say, warn
from .state import State


@with_state
def why(
    state: State, replica: ReplicaName, service: Service = None, as_json: JsonFlag = False
) -> None:
    """Walk the rules for one replica, with its numbers."""
    found = state.replica(replica, service)
    rules = list(walk(case := state.case(found)))
    named = ["service", "replica", "verdict", "reason", "text", "mode", "mode_source", "action"]
    named += ("doubt", "mode_in_force", "mode_obstacle")
    said = {name: getattr(found, name) for name in named}
    if as_json:
        print_json(said | {"rules": rules})
    else:
        say("{replica} of {service} is {0} ({reason}): {text}.".format(found.condition, **said))
        say()
        rows = [[rule["rule"].replace("_", " "), rule["result"], *rule["facts"]] for rule in rules]
        print_table(["RULE", "MATCHES", "FACTS"], rows)
        say()
        timings = (
            f"{name[:-2]} {span(value)}" if name.endswith("_s") else f"{name} {value}"
            for name, value in vars(case.timings).items()
        )
        say(f"Its timings: {', '.join(timings)}.")
        say(f"The mode is {found.mode}, from the {found.mode_source}.")
        if found.mode_obstacle:
            say(f"It works as {found.mode_in_force}: {found.mode_obstacle}.")
        say(f"Now: {found.action}." if found.action else "There is no confirmed fault to act on.")
    if state.absence:
        warn(state.absence)


def walk(case: Case) -> Iterator[dict[str, Any]]:
    matched = False
    for rule in RULES:
        answer = rule(case)
        result, fact = ("no", answer) if isinstance(answer, str) else ("yes", answer.text)
        yield {"rule": rule.__name__, "result": "not asked" if matched else result, "facts": [fact]}
        matched = matched or result == "yes"
