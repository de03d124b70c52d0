"""The same application as Ray Serve replicas. Each has workers of its own, set up by the CASTWELL_* variables."""

from contextlib import AsyncExitStack
from typing import Any

from ray import serve

from castwell.app.cli.main import settings_from_environment
from castwell.app.core.service import Service
from castwell.app.http.application import create_app
from castwell.app.http.endpoints import check_endpoints, load_endpoint


class Replica:
    async def __init__(self) -> None:  # type: ignore[misc]
        # Ray's proxy may listen anywhere, so this asks for a key or for CASTWELL_NO_AUTH.
        service = Service(settings := settings_from_environment(host="Ray's proxy"))
        endpoints = list(map(load_endpoint, settings.endpoints))
        async with AsyncExitStack() as stack:
            self._workers = await stack.enter_async_context(service.running())
            await check_endpoints(service, endpoints)
            self._running = (
                stack.pop_all()
            )  # for the replica's life; its workers end when its process does
        self._app = create_app(service, endpoints)

    def check_health(self) -> None:
        """Ray replaces a replica for which this raises."""
        if self._workers.done():
            raise RuntimeError("nothing keeps this replica's workers running")

    def __serve_build_asgi_app__(self) -> Any:
        return self._app


# Ray's default of 5 requests for a replica would starve its batch.
deployment = serve.deployment(serve.ingress()(Replica), name="castwell", max_ongoing_requests=256)
application = deployment.bind()
