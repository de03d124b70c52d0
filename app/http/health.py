"""`/health`, `/health/live` and `/metrics`."""

from typing import Any

from litestar import Response, Router, get
from msgspec import to_builtins
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from castwell.app.core.service import Service
from castwell.app.http.errors import ERROR_RESPONSES, ApiError


@get("/health", opt={"public": True}, responses={503: ERROR_RESPONSES[503]})
async def health(service: Service) -> dict[str, Any]:
    """Answer 200 once the server can generate."""
    queue = service.queue
    if queue.ready is None:
        raise ApiError("not_ready", "the model is still loading")
    if not queue.is_responsive:
        raise ApiError("not_ready", "the worker has stopped answering")
    facts = to_builtins(queue.ready) | to_builtins(queue.load())
    del facts["type"]  # the tag of the worker's message
    return {"status": "ok", "model": service.settings.served_model_name, **facts}


@get("/health/live", opt={"public": True})
async def live() -> dict[str, str]:
    """Answer 200 while the HTTP process runs, even if its worker is being replaced."""
    return {"status": "ok"}


@get("/metrics", media_type="text/plain")
async def metrics(service: Service) -> Response[str]:
    """Give Prometheus its metrics."""
    return Response(
        generate_latest(service.metrics.registry).decode(),
        headers={"Content-Type": CONTENT_TYPE_LATEST},
    )


router = Router("/", route_handlers=[health, live, metrics])
