"""What httpx clients trust. Import this on first use: many watchdogs never need httpx."""

import ssl
from functools import cache
from urllib.parse import urlsplit

import httpx


def tls_for(url: str, *, trust_env: bool) -> ssl.SSLContext:
    """Left to itself each client loads all the authorities anew, even for a plain `http` URL."""
    return _tls(urlsplit(url).scheme == "https", trust_env)


@cache
def _tls(is_used: bool, trust_env: bool) -> ssl.SSLContext:
    if is_used:
        return httpx.create_ssl_context(trust_env=trust_env)
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # It trusts nobody.
