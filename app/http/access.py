"""Who may call the server."""

import hmac
import ipaddress
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

from castwell.app.core.settings import Settings
from castwell.app.http.errors import ApiError
from castwell.app.http.tracing import TRACE


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _host_in(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def guard(settings: Settings) -> Callable[[Any, Any], Awaitable[None]]:
    keys = [key.encode() for key in settings.api_keys]
    allowed = {_host_in(f"//{name}") for name in settings.allowed_hosts}

    async def check(connection: Any, handler: Any) -> None:
        headers = connection.headers
        if handler.opt.get("public"):
            return
        if keys:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            matches = [hmac.compare_digest(given.strip().encode("latin-1"), key) for key in keys]
            if scheme.lower() != "bearer" or not any(matches):
                raise ApiError("invalid_api_key", "send a valid key as `Authorization: Bearer KEY`")
            TRACE.get().tenant = matches.index(True)
            return
        # Without a key, any web page that the operator opens could otherwise call a server on their own machine.
        for url in filter(None, (f"//{headers.get('host', 'localhost')}", headers.get("origin"))):
            if not is_loopback(host := _host_in(url)) and host not in allowed:
                raise ApiError(
                    "host_not_allowed",
                    f"`{host or url}` is not one of this server's --allowed-host names",
                )

    return check
