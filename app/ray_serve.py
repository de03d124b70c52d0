"""The same application as Ray Serve replicas. Each has workers of its own, set up by the CASTWELL_* variables."""

from typing import Any

from ray import serve

from app.application import create_app
from app.cli import settings_from_environment
from app.endpoints import load_endpoint
from app.service import Service


class Replica:
    async def __init__(self) -> None:  # type: ignore[misc]
        # Ray's proxy may listen anywhere, so this asks for a key or for CASTWELL_NO_AUTH.
        service = Service(settings := settings_from_environment(host="Ray's proxy"))
        self._running = service.running()
        await self._running.__aenter__()  # for the replica's life; its workers end when its process does
        self._app = create_app(service, list(map(load_endpoint, settings.endpoints)))

    def __serve_build_asgi_app__(self) -> Any:
        return self._app


# Ray's default of 5 requests for a replica would starve its batch.
deployment = serve.deployment(serve.ingress()(Replica), name="castwell", max_ongoing_requests=256)
application = deployment.bind()
