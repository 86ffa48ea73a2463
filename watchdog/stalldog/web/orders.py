"""`/orders`: what one replica would read in Redis."""

from collections.abc import Callable
from http import HTTPStatus
from urllib.parse import parse_qsl

from msgspec import Raw
from msgspec.json import encode

from stalldog_agent import wire
from stalldog_agent.serve import Response

from ..act.publisher import Table


def orders_for(query: str, table: Table | None, on_goodbye: Callable[[str], object]) -> Response:
    asked = dict(parse_qsl(query))
    if asked.get("leaving") == "1":
        on_goodbye(asked.get("boot_id", "")[:256])
    if table is None:
        return Response(HTTPStatus.SERVICE_UNAVAILABLE, b'{"role":"standby"}')
    fields = table.fields
    orders = (
        fields.get(wire.replica_field(asked.get("replica", "")))
        or fields.get(wire.service_field(asked.get("service", "")))
        or fields[wire.DEFAULT_FIELD]
    )
    grant = fields.get(wire.grant_field(asked.get("boot_id", "")), b"null")
    answer = {"age_s": round(table.age_s, 3), "orders": Raw(orders), "grant": Raw(grant)}
    return Response(HTTPStatus.OK, encode(answer))
