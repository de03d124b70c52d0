"""`/health`."""

from typing import Any

from litestar import get
from msgspec.structs import asdict

from app.errors import ERROR_RESPONSES, ApiError
from app.service import Service


@get("/health", opt={"public": True}, responses={503: ERROR_RESPONSES[503]})
async def health(service: Service) -> dict[str, Any]:
    """Answer 200 once the server can generate."""
    queue = service.queue
    if queue.ready is None:
        raise ApiError("not_ready", "the model is still loading")
    return {"status": "ok", "model": service.settings.served_model_name, **asdict(queue.ready), **asdict(queue.load)}
