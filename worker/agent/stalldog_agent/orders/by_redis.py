"""Reads the orders that the watchdog has written to Redis."""

from __future__ import annotations

import json
import time

from redis import Redis

from .. import wire
from ..clients.connect import run_script
from ..settings import Settings
from .standing import Reply, StandingOrders


def read_orders(redis: Redis, settings: Settings, boot_id: str, orders: StandingOrders) -> None:
    asked_at = time.monotonic()
    fields = (
        wire.grant_field(boot_id),
        wire.replica_field(settings.replica_id),
        wire.service_field(settings.service),
        wire.DEFAULT_FIELD,
    )
    try:
        key = wire.Keys(settings.namespace).orders
        age_ms, found, grant = run_script(redis, "read_orders", [key], *fields)
    except Exception:
        orders.cannot_tell("redis")
        raise
    try:
        reply = Reply(age_ms / 1000, json.loads(found), json.loads(grant or "null"))
    except ValueError:
        reply = Reply(age_ms / 1000, found, grant)
    orders.heard("redis", asked_at, reply if found else None)
