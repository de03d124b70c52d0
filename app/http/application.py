"""The service with its routes, as an ASGI application that uvicorn or Ray runs."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from litestar import Litestar, Request, Response, get
from litestar.datastructures import State
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.types import ASGIApp, ControllerRouterHandler

from castwell.app.core.service import Service
from castwell.app.core.settings import Settings
from castwell.app.http import health, native, playground, tokenize
from castwell.app.http.access import guard
from castwell.app.http.anthropic.errors import anthropic_error_response, speaks_anthropic
from castwell.app.http.anthropic.routes import count_tokens, create_message
from castwell.app.http.body_budget import BodyBudget
from castwell.app.http.endpoints import load_endpoint
from castwell.app.http.errors import error_response
from castwell.app.http.exchange import with_exchanges
from castwell.app.http.openai.chat import chat_completions
from castwell.app.http.openai.completions import completions
from castwell.app.http.openai.decisions import decisions
from castwell.app.http.openai.models import list_models
from castwell.app.http.openai.responses import responses
from castwell.app.http.requests import HttpRequest, ServerState


def _error_response(request: Request[Any, Any, Any], raised: Exception) -> Response[Any]:
    if speaks_anthropic(request.scope):
        return anthropic_error_response(request, raised)
    return error_response(request, raised)


class Application:
    def __init__(self, settings: Settings) -> None:
        self.service = Service(settings)
        self._endpoints = []
        for endpoint in map(load_endpoint, settings.endpoints):
            rows = settings.examples.get(endpoint.name)
            self._endpoints.append(endpoint.taught_by(rows, settings.locale) if rows else endpoint)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[asyncio.Task[None]]:
        """As `Service.running`, and the endpoints are compiled too."""
        async with self.service.running() as supervisor:
            for endpoint in self._endpoints:
                await endpoint.compile(self.service)
            yield supervisor

    def asgi(self, lifespan: Sequence[Any] = ()) -> ASGIApp:
        settings = self.service.settings
        openapi = OpenAPIConfig(
            title="Castwell",
            version=version("castwell"),
            render_plugins=[JsonRenderPlugin()],
            use_handler_docstrings=True,
        )
        app = Litestar(
            self._routes(),
            exception_handlers={Exception: _error_response},
            guards=[guard(settings)],
            lifespan=lifespan,
            logging_config=None,
            openapi_config=openapi,
            request_class=HttpRequest,
            request_max_body_size=settings.max_body_bytes,
            state=State({"server": ServerState(self.service, BodyBudget(self.service))}),
        )
        return with_exchanges(app, self.service.metrics)

    def _routes(self) -> list[ControllerRouterHandler]:
        @get("/openapi.json", include_in_schema=False)
        async def openapi_document(request: HttpRequest) -> dict[str, Any]:
            document: dict[str, Any] = request.app.openapi_schema.to_schema()
            for endpoint in self._endpoints:
                endpoint.add_types(document)
            return document

        return [
            native.router,
            native.extract_route(self.service.settings),
            list_models,
            chat_completions,
            completions,
            responses,
            decisions,
            create_message,
            count_tokens,
            tokenize.router,
            health.router,
            openapi_document,
            playground.router(),
            *(endpoint.route() for endpoint in self._endpoints),
        ]
