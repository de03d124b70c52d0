"""`/v1/models`."""

import time
from typing import Any

from litestar import get

from castwell.app.http.requests import HttpRequest

_STARTED = int(time.time())


@get("/v1/models")
async def list_models(request: HttpRequest) -> dict[str, Any]:
    """List the one model that is served."""
    ready = request.service.queue.ready
    model = {
        "id": request.service.settings.model_name,
        "object": "model",
        "created": _STARTED,
        "owned_by": "castwell",
        "max_model_len": ready.max_model_len if ready else None,
    }
    return {"object": "list", "data": [model]}
