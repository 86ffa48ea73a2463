"""The read-only page: its files, and the one document that it draws."""

from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from pathlib import Path

from msgspec.json import encode

from stalldog_agent.serve import Response

from ...status import Status
from .view import view

_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
}
_WINDOWS_S = {"15m": 900, "1h": 3600, "24h": 86400, "7d": 7 * 86400}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
)
_HEADERS = (("Content-Security-Policy", _POLICY), ("X-Content-Type-Options", "nosniff"))


def routes(state: Path, status: Callable[[], Status | None]) -> dict[str, Callable[[], Response]]:
    def document(window_s: float) -> Response:
        return Response(HTTPStatus.OK, encode(view(status(), state, window_s)), headers=_HEADERS)

    return {path: partial(_file, *file) for path, file in _FILES.items()} | {
        f"/view/{name}": partial(document, window_s) for name, window_s in _WINDOWS_S.items()
    }


def _file(name: str, kind: str) -> Response:
    content = Path(__file__).with_name(name).read_bytes()
    return Response(HTTPStatus.OK, content, f"{kind}; charset=utf-8", _HEADERS)
