"""Does each replica hear this watchdog? Where one does not, no mode and no grant reaches it."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from stalldog_agent.contract import Health, Listens
from stalldog_agent.values import Mode

from ..facts import Limits, Observation, ServiceLimits
from ..policy import Policy
from .outages import Outage
from .tracks import Streak, extend, holds_gil

ASKING = "asking the watchdog for orders"
ORDER_TASKS = (ASKING, "reading the watchdog's orders")
"""The side tasks of a replica's by which it hears."""
NO_WAY = "it has no WATCHDOG_URL that works, and the watchdog has no --redis to put orders in"


class Unheard(Struct, frozen=True):
    """Two watchdogs that share a Redis are heard in turn, so one good answer does not end it."""

    why: str
    streak: Streak
    confirmed: bool


def follow_hearing(
    before: Mapping[str, Unheard],
    seen: Observation,
    outages: Mapping[str, Outage],
    policy: Policy,
    limits: ServiceLimits,
    awake_since: float,
) -> tuple[Observation, dict[str, Unheard]]:
    """Takes the way for orders from each replica that has long shown that it does not hear."""
    replicas, unheard = [], {}
    for replica in seen.replicas:
        own, sample = limits.of(replica.service), seen.samples.get(replica.key)
        timings, outage = own.timings, outages.get(replica.server("redis"))
        old = None if replica.ignored or replica.check else before.get(replica.key)
        health = sample.health if sample and not (replica.ignored or replica.check) else None
        if outage and outage.holds(seen.now, timings.settle_s):
            health = None
        why = old.why if old else None
        if sample and health and health.replica.phase == "running" and not holds_gil(health):
            mode = policy.layers(seen.now, replica.service, replica.label_mode)[0].mode
            why = why_unheard(health, mode, own, seen.contact.watchdog_id)
            if old and sample.at - old.streak.last_at > timings.stall_after_s and not why:
                old = None
            if why:
                goes_on = old and (old.confirmed or old.streak.since >= awake_since)
                streak = extend(old.streak if old and goes_on else None, sample.at)
                long = streak.checks >= timings.failures and streak.lasted_s > timings.stall_after_s
                old = Unheard(why, streak, long)
        elif old and not old.confirmed:
            old = None
        if old:
            unheard[replica.key] = old
        if old and old.confirmed and why:
            replica = replace(replica, orders_via=None, not_hearing=why)
        replicas.append(replica)
    return replace(seen, replicas=tuple(replicas)), unheard


def why_unheard(health: Health, mode: Mode, limits: Limits, watchdog_id: str | None) -> str | None:
    """None if it hears, or if its answer is too old a kind to show otherwise."""
    said, listens = health.replica, health.replica.listens
    if said.orders_via and listens and watchdog_id not in (None, said.watchdog_id):
        if said.orders_via == "url":
            return f"another watchdog answers at its WATCHDOG_URL, {listens.url}"
        return (
            f"another watchdog writes orders in its Redis, {listens.redis}; "
            "stacks that share one each need their own WATCHDOG_NAMESPACE"
        )
    if said.orders_via:
        return None
    for problem in health.local.problems:
        if problem.task in ORDER_TASKS:
            return f"{problem.task} fails: {problem.error}"
    if listens and listens.url:
        return f"no orders have come from its WATCHDOG_URL, {listens.url}"
    if "redis" not in limits.servers:
        return NO_WAY
    if listens:
        return mismatch(listens, limits) or (
            f"it finds no orders in {listens.redis}, which may be another server than the "
            f"watchdog's {limits.redis_place}, or deny it the keys {listens.namespace}:*"
        )
    return None if said.mode in (None, mode) else f"it still reports the mode {said.mode}"


def mismatch(listens: Listens, limits: Limits) -> str | None:
    """What the settings alone give away, of a replica with no URL. A host may have two names."""
    if limits.redis_place is None:
        return NO_WAY
    if listens.redis is None:
        return "it has no WATCHDOG_URL, and no Redis to read orders in"
    theirs, ours = (place.rpartition("/")[2] for place in (listens.redis, limits.redis_place))
    if theirs != ours:
        return (
            f"it looks for orders in Redis database {theirs}, "
            f"and the watchdog puts them in database {ours}"
        )
    if listens.namespace != limits.namespace:
        return (
            f"its WATCHDOG_NAMESPACE is {listens.namespace}, "
            f"and the watchdog's is {limits.namespace}"
        )
    return None


def own_mode(health: Health | None) -> Mode:
    """The one that a replica says it follows."""
    said = health.replica.mode if health else None
    return next((mode for mode in Mode if mode == said), Mode.ALERT_ONLY)
