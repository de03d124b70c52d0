"""`/v1/models`, `/v1/chat/completions` and `/v1/completions`."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Callable
from itertools import accumulate
from typing import Annotated, Any, Literal

import msgspec
from litestar import MediaType, Response, Router, get, post
from pydantic import Field

from castwell.app.core.answer import Answer, Arguments, Part, Reasoning, ToolCall, final
from castwell.app.core.service import Service
from castwell.app.http import limits
from castwell.app.http.bodies import Body, Messages
from castwell.app.http.errors import ERROR_RESPONSES
from castwell.app.http.openai.bodies import Function, OpenAiFields, tools_of
from castwell.app.http.requests import HttpRequest
from castwell.app.http.sse import event, event_stream
from castwell.models.protocol import Delta, TokenScore

_STARTED = int(time.time())
_END = b"data: [DONE]\n\n"

Json = dict[str, Any]


class Tool(Body):
    type: Literal["function"] = "function"
    function: Function


class ChatRequest(OpenAiFields):
    messages: Messages
    max_completion_tokens: int | None = Field(None, ge=1, le=1 << 30)
    logprobs: bool | None = None
    top_logprobs: int | None = Field(None, ge=0, le=20)
    tools: Annotated[list[Tool], limits.items(limits.TOOLS)] | None = None
    tool_choice: Literal["auto", "required", "none"] | Tool | None = None
    parallel_tool_calls: bool | None = None


class CompletionRequest(OpenAiFields):
    prompt: str | Annotated[list[str], limits.items(limits.PROMPTS, least=1)]
    logprobs: int | None = Field(None, ge=0, le=20)
    echo: Literal[False] | None = None
    best_of: Literal[1] | None = None


async def _interleaved(answers: list[AsyncIterator[Part]]) -> AsyncIterator[tuple[int, Part]]:
    if len(answers) == 1:
        async for part in answers[0]:
            yield 0, part
        return
    arrivals: asyncio.Queue[tuple[int, Part | Exception]] = asyncio.Queue()

    async def forward(index: int) -> None:
        try:
            async for part in answers[index]:
                arrivals.put_nowait((index, part))
        except Exception as error:
            arrivals.put_nowait((index, error))

    unfinished = {index: asyncio.create_task(forward(index)) for index in range(len(answers))}
    while unfinished:
        index, arrival = await arrivals.get()
        if isinstance(arrival, Exception):
            raise arrival
        if isinstance(arrival, Answer):
            del unfinished[index]
        yield index, arrival


async def _respond(
    http: HttpRequest,
    body: OpenAiFields,
    head: Json,
    answers: list[AsyncIterator[Part]],
    whole: Callable[[Answer], Json],
    piece: Callable[[int, Part], Json],
) -> Response[Any]:
    """`whole` and `piece` write a choice, of a reply and of a stream's chunk."""
    head |= {"id": f"cmpl-{uuid.uuid4().hex}", "created": int(time.time())}

    def usage(finished: dict[int, Answer]) -> Json:
        firsts = [
            answer.done.usage for index, answer in finished.items() if index % (body.n or 1) == 0
        ]
        prompt, cached = sum(u.prompt_tokens for u in firsts), sum(u.cached_tokens for u in firsts)
        written = sum(answer.done.usage.completion_tokens for answer in finished.values())
        counts = {
            "prompt_tokens": prompt,
            "completion_tokens": written,
            "total_tokens": prompt + written,
        }
        return {**counts, "prompt_tokens_details": {"cached_tokens": cached}}

    def ending(part: Part) -> Json:
        if not isinstance(part, Answer):
            return {"finish_reason": None}
        reason = (
            "tool_calls"
            if part.calls and part.done.finish_reason == "stop"
            else part.done.finish_reason
        )
        return {"finish_reason": reason} | (
            {"closed": part.done.closed} if part.done.closed else {}
        )

    async def events() -> AsyncIterator[bytes]:
        finished = {}
        async for index, part in _interleaved(answers):
            yield event(
                {**head, "choices": [{"index": index, **piece(index, part), **ending(part)}]}
            )
            if isinstance(part, Answer):
                finished[index] = part
        if body.stream_options and body.stream_options.include_usage:
            yield event({**head, "choices": [], "usage": usage(finished)})
        yield _END

    if body.stream:
        return await event_stream(events(), lambda error: event(error.body) + _END)
    results = dict(enumerate(await asyncio.gather(*map(final, answers))))

    def reply() -> Response[bytes]:
        choices = [
            _encoded({"index": index, **whole(answer), **ending(answer)})
            for index, answer in results.items()
        ]
        body = msgspec.json.encode({**head, "choices": choices, "usage": usage(results)})
        return Response(body, media_type=MediaType.JSON)

    has_logprobs = any(answer.done.scores for answer in results.values())
    return await http.off_the_loop(reply) if has_logprobs else reply()


def _encoded(value: Json) -> msgspec.Raw:
    """Log-probabilities take several times the memory as objects that they do as JSON."""
    return msgspec.Raw(msgspec.json.encode(value))


def _chat_logprobs(scores: list[TokenScore]) -> Json | None:
    def entry(data: bytes, logprob: float) -> Json:
        return {"token": data.decode(errors="replace"), "logprob": logprob, "bytes": list(data)}

    content = []
    for score in scores:
        alternatives = [entry(*other) for other in score.alternatives]
        content.append(_encoded(entry(score.data, score.logprob) | {"top_logprobs": alternatives}))
    return {"content": content} if scores else None


def _call(call: ToolCall, arguments: str) -> Json:
    return {
        "id": call.id,
        "type": "function",
        "function": {"name": call.name, "arguments": arguments},
    }


def _reasoning(text: str | None) -> Json:
    """vLLM's name for it, and SGLang's."""
    return {} if text is None else {"reasoning": text, "reasoning_content": text}


@post("/chat/completions", status_code=200, responses=ERROR_RESPONSES)
async def chat_completions(
    request: HttpRequest, data: ChatRequest, service: Service
) -> Response[Any]:
    """Complete a chat, with a constraint, with tools, or freely."""
    data.max_tokens = data.max_completion_tokens or data.max_tokens
    choice, functions = data.tool_choice, [tool.function for tool in data.tools or ()]
    mode, name = (None, choice.function.name) if isinstance(choice, Tool) else (choice, None)
    tools = tools_of(functions, mode, name, data.parallel_tool_calls)
    logprobs = (data.top_logprobs or 0) if data.logprobs else None

    def translate() -> list[AsyncIterator[Part]]:
        messages = [message.for_template() for message in data.messages]
        return data.answers(request, service, [messages], logprobs, tools)

    answers = await request.compute(translate)
    service.admit(request, needed=len(answers))
    calls_begun: dict[int, int] = {}

    def whole(answer: Answer) -> Json:
        text, calls = answer.done.text, [_call(call, call.arguments) for call in answer.calls]
        message = {
            "role": "assistant",
            "content": text if text or not calls else None,
            "refusal": None,
        }
        extras = _reasoning(answer.reasoning) | ({"tool_calls": calls} if calls else {})
        return {"message": message | extras, "logprobs": _chat_logprobs(answer.done.scores)}

    def piece(index: int, part: Part) -> Json:
        delta: Json = {} if index in calls_begun else {"role": "assistant"}
        calls_begun[index] = calls_begun.get(index, 0) + isinstance(part, ToolCall)
        match part:
            case Delta():
                return {
                    "delta": delta | {"content": part.text},
                    "logprobs": _chat_logprobs(part.scores),
                }
            case Reasoning():
                delta |= _reasoning(part.text)
            case ToolCall():
                delta["tool_calls"] = [{"index": calls_begun[index] - 1, **_call(part, "")}]
            case Arguments():
                delta["tool_calls"] = [
                    {"index": calls_begun[index] - 1, "function": {"arguments": part.text}}
                ]
        return {"delta": delta, "logprobs": None}

    head = {
        "object": "chat.completion" + ".chunk" * bool(data.stream),
        "model": service.settings.served_model_name,
    }
    return await _respond(request, data, head, answers, whole, piece)


@post("/completions", status_code=200, responses=ERROR_RESPONSES)
async def completions(
    request: HttpRequest, data: CompletionRequest, service: Service
) -> Response[Any]:
    """Continue a text."""

    def translate() -> list[AsyncIterator[Part]]:
        if "max_tokens" not in data.model_fields_set and not data.has_constraint():
            data.max_tokens = 16  # OpenAI's default, which would only cut a constrained text off
        prompts = [data.prompt] if isinstance(data.prompt, str) else data.prompt
        return data.answers(request, service, prompts, data.logprobs)

    answers = await request.compute(translate)
    service.admit(request, needed=len(answers))
    offsets: dict[int, int] = {}

    def written(text: str, scores: list[TokenScore], offset: int = 0) -> Json:
        tokens = [score.data.decode(errors="replace") for score in scores]
        logprobs = {
            "tokens": tokens,
            "token_logprobs": [score.logprob for score in scores],
            "top_logprobs": [
                {d.decode(errors="replace"): p for d, p in score.alternatives} for score in scores
            ],
            "text_offset": list(accumulate(map(len, tokens[:-1]), initial=offset)),
        }
        return {"text": text, "logprobs": logprobs if scores else None}

    def whole(answer: Answer) -> Json:
        return written(answer.done.text, answer.done.scores)

    def piece(index: int, part: Part) -> Json:
        text, scores = (part.text, part.scores) if isinstance(part, Delta) else ("", [])
        offsets[index] = offsets.get(index, 0) + len(text)
        return written(text, scores, offsets[index] - len(text))

    head = {"object": "text_completion", "model": service.settings.served_model_name}
    return await _respond(request, data, head, answers, whole, piece)


@get("/models")
async def list_models(service: Service) -> Json:
    """List the one model that is served."""
    model = {
        "id": service.settings.served_model_name,
        "object": "model",
        "created": _STARTED,
        "owned_by": "castwell",
    }
    ready = service.queue.ready
    return {
        "object": "list",
        "data": [{**model, "max_model_len": ready.max_model_len if ready else None}],
    }


router = Router("/v1", route_handlers=[list_models, chat_completions, completions])
