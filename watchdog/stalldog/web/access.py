"""Who may read the page, the metrics and the orders."""

import base64
import hmac
import ipaddress
from http import HTTPStatus

from stalldog_agent.serve import Request, Response

from ..config import Config

_REFUSAL = Response(
    HTTPStatus.UNAUTHORIZED,
    b'{"error":"give the token, as a bearer token or as the password"}',
    headers=(("WWW-Authenticate", 'Basic realm="Stalldog: any name, and the token as password"'),),
)


def is_exposed(config: Config) -> bool:
    if config.listen is None or config.token:
        return False
    try:
        return not ipaddress.ip_address(config.listen[0]).is_loopback
    except ValueError:
        return config.listen[0] != "localhost"


def check_token(request: Request, token: str) -> Response | None:
    """Loopback needs the token too, since a proxy's visitors all seem to come from there."""
    offered = _offered(request.authorization)
    allowed = request.path == "/health" or hmac.compare_digest(offered, token.encode())
    if allowed:
        return None
    # A browser would hold the page's own request behind a dialog, and the page could not say why.
    return _REFUSAL._replace(headers=()) if request.path.startswith("/view/") else _REFUSAL


def _offered(authorization: str) -> bytes:
    scheme, _, value = authorization.strip().partition(" ")
    if scheme.lower() == "bearer":
        return value.strip().encode()
    try:
        return base64.b64decode(value).partition(b":")[2] if scheme.lower() == "basic" else b""
    except ValueError:
        return b""
