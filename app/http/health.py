"""`/health`, `/health/live` and `/metrics`."""

from typing import Any

from litestar import Response, Router, get
from msgspec import to_builtins
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from castwell.app.core.errors import ServiceError
from castwell.app.http.errors import ERROR_RESPONSES
from castwell.app.http.requests import HttpRequest


@get("/health", opt={"public": True}, responses={503: ERROR_RESPONSES[503]})
async def health(request: HttpRequest) -> dict[str, Any]:
    """Answer 200 once the server can generate."""
    queue = request.service.queue
    if queue.ready is None:
        raise ServiceError("not_ready", "the model is still loading")
    if not queue.is_responsive:
        raise ServiceError("not_ready", "the worker has stopped answering")
    facts = to_builtins(queue.ready) | to_builtins(queue.load())
    del facts["type"]  # the tag of the worker's message
    return {"status": "ok", "model": request.service.settings.model_name, **facts}


@get("/health/live", opt={"public": True})
async def live() -> dict[str, str]:
    """Answer 200 while the HTTP process runs, even if its worker is being replaced."""
    return {"status": "ok"}


@get("/metrics", media_type="text/plain")
async def metrics(request: HttpRequest) -> Response[str]:
    """Give Prometheus its metrics."""
    text = generate_latest(request.service.metrics.registry).decode()
    return Response(text, headers={"Content-Type": CONTENT_TYPE_LATEST})


router = Router("/", route_handlers=[health, live, metrics])
