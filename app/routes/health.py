"""`/health`."""

from typing import Any

from litestar import get
from msgspec import to_builtins

from app.errors import ERROR_RESPONSES, ApiError
from app.service import Service


@get("/health", opt={"public": True}, responses={503: ERROR_RESPONSES[503]})
async def health(service: Service) -> dict[str, Any]:
    """Answer 200 once the server can generate."""
    queue = service.queue
    if queue.ready is None:
        raise ApiError("not_ready", "the model is still loading")
    facts = to_builtins(queue.ready) | to_builtins(queue.load)
    del facts["type"]  # the tag of the worker's message
    return {"status": "ok", "model": service.settings.served_model_name, **facts}
