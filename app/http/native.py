"""`/generate/*`, `/extract` and `/grammars/*`."""

from collections.abc import AsyncIterator, Callable
from typing import Any, get_args

from litestar import Response, Router, get, post
from litestar.handlers import HTTPRouteHandler
from litestar.openapi import ResponseSpec

from castwell.app.api import limits
from castwell.app.api.errors import error_body
from castwell.app.api.extract import ExtractRequest
from castwell.app.api.native import (
    CheckRequest,
    ChoiceRequest,
    GrammarRequest,
    JsonRequest,
    RegexRequest,
)
from castwell.app.api.replies import (
    CheckReply,
    ExtractReply,
    GenerateReply,
    generate_reply,
    stream_events,
)
from castwell.app.core.errors import ServiceError
from castwell.app.core.events import final_answer
from castwell.app.core.requests import Request
from castwell.app.core.settings import Settings
from castwell.app.http.errors import ERROR_RESPONSES
from castwell.app.http.requests import HttpRequest
from castwell.app.http.sse import encode_event, event_stream
from castwell.grammars.bundled import BundledName, bundled_grammar
from castwell.models.protocol import Checked

_RESPONSES = {
    200: ResponseSpec(GenerateReply, False, "A conforming text, or events if `stream`."),
    **ERROR_RESPONSES,
}


async def generate(http: HttpRequest, translate: Callable[[Settings], Request]) -> Response[Any]:
    request, (events,) = await http.submit(translate)
    caller = http.exchange.caller
    if not request.report.stream:
        return Response(generate_reply(caller, request, await final_answer(events)))

    async def encoded() -> AsyncIterator[bytes]:
        async for event in events:
            named = stream_events(caller, request, event)
            yield b"".join(encode_event(data, name) for name, data in named)

    return await event_stream(http.exchange, encoded(), _error_event)


def _error_event(error: ServiceError) -> bytes:
    return encode_event(error_body(error), "error")


@post("/generate/json", status_code=200, responses=_RESPONSES)
async def generate_json(request: HttpRequest, data: JsonRequest) -> Response[Any]:
    """Generate JSON that meets a schema."""
    return await generate(request, data.to_request)


@post("/generate/regex", status_code=200, responses=_RESPONSES)
async def generate_regex(request: HttpRequest, data: RegexRequest) -> Response[Any]:
    """Generate text that a regex matches."""
    return await generate(request, data.to_request)


@post("/generate/grammar", status_code=200, responses=_RESPONSES)
async def generate_grammar(request: HttpRequest, data: GrammarRequest) -> Response[Any]:
    """Generate text in a GBNF or Lark grammar."""
    return await generate(request, data.to_request)


@post("/generate/choice", status_code=200, responses=_RESPONSES)
async def generate_choice(request: HttpRequest, data: ChoiceRequest) -> Response[Any]:
    """Generate one of a list of texts."""
    return await generate(request, data.to_request)


def extract_route(settings: Settings) -> HTTPRouteHandler:
    reply = ResponseSpec(ExtractReply, False, "A record with its sources, or events if `stream`.")

    @post(
        "/extract",
        status_code=200,
        responses={200: reply, **ERROR_RESPONSES},
        request_max_body_size=settings.max_body_bytes * limits.FILE_BODY_FACTOR,
    )
    async def extract(request: HttpRequest, data: ExtractRequest) -> Response[Any]:
        """Turn a text or a file into a record whose values it states."""
        return await generate(request, data.to_request)

    return extract


@post("/grammars/check", status_code=200, responses=ERROR_RESPONSES)
async def check_grammar(request: HttpRequest, data: CheckRequest) -> CheckReply:
    """Compile a constraint, and tell which texts decoding could have produced."""
    service = request.service
    check = await request.compute(lambda: data.to_check(service.settings))
    group = service.queue.admit(request.exchange.caller)
    request.hold(group)
    return CheckReply.of(await group.ask(check, Checked, data.constraint_field().param))


@get("/grammars")
async def list_grammars() -> dict[str, str]:
    """Give the source of each bundled grammar, by name."""
    return {name: bundled_grammar(name) for name in get_args(BundledName)}


router = Router(
    "/",
    route_handlers=[
        generate_json,
        generate_regex,
        generate_grammar,
        generate_choice,
        check_grammar,
        list_grammars,
    ],
)
