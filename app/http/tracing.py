"""Gives each HTTP request an id, and logs and counts it when it ends."""

import logging
import time
import uuid
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from castwell.app.core.metrics import Metrics

_log = logging.getLogger("castwell")

_UNLOGGED = ("/health", "/health/live", "/metrics")


@dataclass
class Trace:
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    started: float = field(default_factory=time.monotonic)
    tenant: int = 0  # the number of the caller's key
    error: str | None = None
    cleanups: list[Callable[[], object]] = field(
        default_factory=list
    )  # run when the request ends, however it does


TRACE: ContextVar[Trace] = ContextVar("trace")


def traced(app: Any, metrics: Metrics) -> Any:
    async def serve(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            await app(scope, receive, send)
            return
        TRACE.set(trace := Trace())
        status = 0

        async def send_with_id(message: Any) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", trace.id.encode())]
            await send(message)

        try:
            await app(scope, receive, send_with_id)
        finally:
            while (
                trace.cleanups
            ):  # when a client leaves, Ray cancels this call and sends no disconnect
                trace.cleanups.pop()()
            route = scope.get("path_template") or "other"
            metrics.responses.labels(route, status).inc()
            if trace.error:
                metrics.errors.labels(trace.error).inc()
            if route not in _UNLOGGED:
                seconds = round(time.monotonic() - trace.started, 4)
                facts = {
                    "request_id": trace.id,
                    "route": route,
                    "status": status,
                    "seconds": seconds,
                }
                _log.info(
                    "request", extra={"fields": facts | {"key": trace.tenant, "error": trace.error}}
                )

    return serve
