"""Puts the routes together as an ASGI application."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from litestar import Litestar, MediaType, get
from litestar.datastructures import State
from litestar.di import Provide
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin

from castwell.app.core.service import Service
from castwell.app.http import health, native
from castwell.app.http.access import guard
from castwell.app.http.endpoints import Endpoint, add_types, route_for
from castwell.app.http.errors import error_response
from castwell.app.http.openai import chat, responses
from castwell.app.http.requests import BodyBudget, HttpRequest
from castwell.app.http.tracing import traced


def create_app(
    service: Service, endpoints: Sequence[Endpoint] = (), lifespan: Sequence[Any] = ()
) -> Any:
    page = Path(__file__).parent.joinpath("playground", "index.html").read_text(encoding="utf-8")

    @get("/", media_type=MediaType.HTML, include_in_schema=False, opt={"public": True})
    async def playground() -> str:
        return page

    @get("/openapi.json", include_in_schema=False)
    async def openapi_document(request: HttpRequest) -> dict[str, Any]:
        document: dict[str, Any] = request.app.openapi_schema.to_schema()
        for endpoint in endpoints:
            add_types(document, endpoint)
        return document

    async def provide_service() -> Service:
        return service

    typed = map(route_for, endpoints)
    app = Litestar(
        [
            native.router,
            chat.router,
            responses.responses,
            health.router,
            openapi_document,
            playground,
            *typed,
        ],
        dependencies={"service": Provide(provide_service)},
        exception_handlers={Exception: error_response},
        guards=[guard(service.settings)],
        lifespan=lifespan,
        logging_config=None,
        request_class=HttpRequest,
        state=State(
            {
                "settings": service.settings,
                "body_budget": BodyBudget(service.settings, service.queue),
            }
        ),
        request_max_body_size=service.settings.max_body_bytes,
        openapi_config=OpenAPIConfig(
            "Castwell",
            version("castwell"),
            render_plugins=[JsonRenderPlugin()],
            use_handler_docstrings=True,
        ),
    )
    return traced(app, service.metrics)
