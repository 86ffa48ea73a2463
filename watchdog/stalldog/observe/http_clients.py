"""httpx at its least cost in memory. Import this on first use: many watchdogs never need it."""

import ssl
import sys
from functools import cache
from urllib.parse import urlsplit

# httpx imports its own command line wherever Click, Rich and Pygments are installed, at 4 MiB.
# This makes that one import fail, which httpx allows for.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]

import httpx as httpx  # noqa: E402


def tls_for(url: str, *, trust_env: bool) -> ssl.SSLContext:
    """Left to itself each client loads all the authorities anew, even for a plain `http` URL."""
    return _tls(urlsplit(url).scheme == "https", trust_env)


@cache
def _tls(is_used: bool, trust_env: bool) -> ssl.SSLContext:
    if is_used:
        return httpx.create_ssl_context(trust_env=trust_env)
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # It trusts nobody.
