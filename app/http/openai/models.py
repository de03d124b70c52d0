"""`/v1/models`."""

import time
from typing import Any

from litestar import get

from castwell.app.http.requests import HttpRequest

_STARTED = int(time.time())


@get("/v1/models")
async def list_models(request: HttpRequest) -> dict[str, Any]:
    """List the model that is served, and then its adapters."""
    ready = request.service.queue.ready
    base, *adapters = request.service.settings.model_names
    model = {
        "id": base,
        "object": "model",
        "created": _STARTED,
        "owned_by": "castwell",
        "max_model_len": ready.max_model_len if ready else None,
    }
    tuned = [model | {"id": name, "parent": base} for name in adapters]
    return {"object": "list", "data": [model, *tuned]}
