"""The application as Ray Serve replicas. Each has its own workers, set up by CASTWELL_*."""

from contextlib import AsyncExitStack
from typing import Any

from ray import serve

from castwell.app.cli.serve import settings_from_environment
from castwell.app.http.application import Application


class Replica:
    async def __init__(self) -> None:  # type: ignore[misc]
        # Ray's proxy may listen anywhere, so this asks for a key or for CASTWELL_NO_AUTH.
        application = Application(settings_from_environment(host="Ray's proxy"))
        # It is held for the replica's life. The workers end when this process does.
        self._running = AsyncExitStack()
        self._supervisor = await self._running.enter_async_context(application.running())
        self._asgi = application.asgi()

    def check_health(self) -> None:
        """Ray replaces a replica for which this raises."""
        if self._supervisor.done():
            raise RuntimeError("nothing keeps this replica's workers running")

    def __serve_build_asgi_app__(self) -> Any:
        return self._asgi


# Ray's default of 5 requests for a replica would starve its batch.
deployment = serve.deployment(serve.ingress()(Replica), name="castwell", max_ongoing_requests=256)
application = deployment.bind()
