"""One HTTP request from arrival to the end of its reply: its id, its log line and its clean-up."""

import logging
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from litestar.types import ASGIApp

from castwell.app.core.metrics import Metrics
from castwell.app.core.requests import Caller

_log = logging.getLogger("castwell")

_SCOPE_KEY = "castwell.exchange"
_ID_HEADERS = (b"x-request-id", b"request-id")  # OpenAI's name for it, and Anthropic's
_UNLOGGED = ("/health", "/health/live", "/metrics")


@dataclass
class Exchange:
    caller: Caller = field(default_factory=Caller)  # the guard gives it its tenant
    status: int = 0
    error_code: str | None = None
    cleanup: ExitStack = field(default_factory=ExitStack)  # closed however the request ends


def exchange_of(scope: Any) -> Exchange:
    exchange: Exchange = scope[_SCOPE_KEY]
    return exchange


def with_exchanges(app: ASGIApp, metrics: Metrics) -> ASGIApp:
    async def serve(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            await app(scope, receive, send)
            return
        exchange = Exchange()
        scope[_SCOPE_KEY] = exchange

        async def send_with_id(message: Any) -> None:
            if message["type"] == "http.response.start":
                exchange.status = message["status"]
                headers = [(name, exchange.caller.id.encode()) for name in _ID_HEADERS]
                message["headers"] = [*message["headers"], *headers]
            await send(message)

        try:
            # When a client leaves, Ray cancels this call and sends no disconnect.
            with exchange.cleanup:
                await app(scope, receive, send_with_id)
        finally:
            _record(exchange, scope.get("path_template") or "other", metrics)

    return serve


def _record(exchange: Exchange, route: str, metrics: Metrics) -> None:
    metrics.responses.labels(route, exchange.status).inc()
    if exchange.error_code:
        metrics.errors.labels(exchange.error_code).inc()
    if route in _UNLOGGED:
        return
    fields = {
        "request_id": exchange.caller.id,
        "route": route,
        "status": exchange.status,
        "seconds": round(time.monotonic() - exchange.caller.arrived, 4),
        "key": exchange.caller.tenant,
        "error": exchange.error_code,
    }
    _log.info("request", extra={"fields": fields})
