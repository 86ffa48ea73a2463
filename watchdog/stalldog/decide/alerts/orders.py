"""The alert that a mode is not in force, because replicas do not hear the watchdog."""

from collections import defaultdict
from collections.abc import Iterator

from ...text import listed
from ..verdicts.hearing import own_mode
from .incidents import Incident, Situation

_NAMED = 5
FIX = "Give it WATCHDOG_URL, with the watchdog's listen address."


def matters(situation: Situation, key: str) -> bool:
    """Either it is to exit on a grant, or it would exit with none."""
    follows = own_mode(situation.diagnoses[key].case.health)
    return key in situation.unheard and (situation.mode(key).exits or follows.exits)


def unheard_orders(situation: Situation) -> Iterator[Incident]:
    """One alert for a service's replicas, which usually all have the same settings."""
    services: defaultdict[str, list[str]] = defaultdict(list)
    for key, unheard in situation.unheard.items():
        service = situation.diagnoses[key].replica.service
        if matters(situation, key) or situation.diagnoses[key].case.health is None:
            yield from situation.keep(f"unheard:{service}")
        if unheard.confirmed and matters(situation, key):
            services[service].append(key)
    for service, keys in services.items():
        names = [situation.diagnoses[key].replica.name for key in keys]
        first, why = situation.diagnoses[keys[0]], situation.unheard[keys[0]].why
        mode, health = situation.mode(keys[0]), first.case.health
        harm = "No grant to exit can reach it."
        if own_mode(health).exits:
            harm = f"It follows the mode {own_mode(health)} by itself, whatever the policy says."
        elif mode.restarts and not first.replica.cannot_restart:
            harm += " It would be restarted instead."
        has_url = health and health.replica.listens and health.replica.listens.url
        yield Incident(
            key=f"unheard:{service}",
            kind="orders_unheard",
            service=service,
            text=f"{service} is in {mode}, and {names[0]} does not hear the watchdog: {why}. {harm}"
            + ("" if has_url else f" {FIX}")
            + (f" Others that do not hear it: {listed(names[1:], _NAMED)}." if names[1:] else ""),
            evidence={"mode": mode.value, "replicas": names, "why": why},
            all_clear=f"The replicas of {service} hear the watchdog, or no longer need to",
        )
