"""The read-only page: its files, and the documents that it draws."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from msgspec.json import encode

from stalldog_agent.serve import Response

from ...config import Config
from ...status import Status
from ...store.database import Database
from .view import build_view

Route = Callable[[str], Response]
"""It is given the query."""

_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_WINDOWS_S = {"15m": 900, "1h": 3600, "24h": 86400, "7d": 7 * 86400}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
)
_HEADERS = (("Content-Security-Policy", _POLICY), ("X-Content-Type-Options", "nosniff"))


def routes(config: Config, status: Callable[[], Status | None]) -> dict[str, Route]:
    def document(window_s: float, query: str) -> Response:
        shown: dict[str, Any] = {"active": False}
        if last_round := status():
            incident = dict(parse_qsl(query)).get("incident")
            with closing(Database(config.state, patience_s=1)) as database:
                shown = build_view(last_round, database, window_s, config, incident)
        return Response(HTTPStatus.OK, encode(shown), headers=_HEADERS)

    files = (path for path in Path(__file__).with_name("files").iterdir() if path.suffix in _TYPES)
    served: dict[str, Route] = {f"/{path.name}": partial(_file, path) for path in files}
    served["/"] = served.pop("/index.html")
    return served | {f"/view/{name}": partial(document, it) for name, it in _WINDOWS_S.items()}


def _file(path: Path, query: str) -> Response:
    return Response(
        HTTPStatus.OK, path.read_bytes(), f"{_TYPES[path.suffix]}; charset=utf-8", _HEADERS
    )
