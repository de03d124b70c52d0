"""`/v1/models`."""

import time
from typing import Any

from litestar import get

from castwell.app.http.anthropic.errors import speaks_anthropic
from castwell.app.http.anthropic.models import anthropic_models
from castwell.app.http.requests import HttpRequest

_STARTED = int(time.time())


@get("/v1/models")
async def list_models(request: HttpRequest) -> dict[str, Any]:
    """List the model that is served, and then its adapters."""
    ready = request.service.queue.ready
    max_model_len = ready.max_model_len if ready else None
    names = request.service.settings.model_names
    if speaks_anthropic(request.scope):
        return anthropic_models(names, _STARTED, max_model_len)
    base, *adapters = names
    model = {
        "id": base,
        "object": "model",
        "created": _STARTED,
        "owned_by": "castwell",
        "max_model_len": max_model_len,
    }
    tuned = [model | {"id": name, "parent": base} for name in adapters]
    return {"object": "list", "data": [model, *tuned]}
