"""Who may call the server."""

import hmac
import ipaddress
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from litestar.connection import ASGIConnection
from litestar.datastructures import Headers
from litestar.handlers import BaseRouteHandler
from litestar.types import Guard

from castwell.app.core.errors import ServiceError
from castwell.app.core.settings import Settings
from castwell.app.http.exchange import exchange_of


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def guard(settings: Settings) -> Guard:
    keys = [key.encode() for key in settings.api_keys]
    allowed_hosts = {_host_in(f"//{name}") for name in settings.allowed_hosts}

    async def check(
        connection: ASGIConnection[Any, Any, Any, Any], route: BaseRouteHandler
    ) -> None:
        if route.opt.get("public"):
            return
        if not keys:
            _check_hosts(connection.headers, allowed_hosts)
            return
        exchange = exchange_of(connection.scope)
        exchange.caller = replace(exchange.caller, tenant=_key_number(connection.headers, keys))

    return check


def _key_number(headers: Headers, keys: list[bytes]) -> int:
    for given in _given_keys(headers):
        matches = [hmac.compare_digest(given.strip().encode("latin-1"), key) for key in keys]
        if any(matches):
            return matches.index(True)
    message = "send a valid key as `Authorization: Bearer KEY` or `X-Api-Key: KEY`"
    raise ServiceError("invalid_api_key", message)


def _given_keys(headers: Headers) -> Iterator[str]:
    """Anthropic's clients may send both, and a gateway may have a key of its own in either."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        yield token
    if "x-api-key" in headers:
        yield headers["x-api-key"]


def _check_hosts(headers: Headers, allowed: set[str]) -> None:
    """Without a key, any web page that the operator opens could call a server on their machine."""
    urls = [f"//{headers.get('host', 'localhost')}", headers.get("origin")]
    for url in filter(None, urls):
        host = _host_in(url)
        if not is_loopback(host) and host not in allowed:
            message = f"`{host or url}` is not one of this server's --allowed-host names"
            raise ServiceError("host_not_allowed", message)


def _host_in(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
