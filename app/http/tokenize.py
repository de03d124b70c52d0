"""`/tokenize` and `/detokenize`, with vLLM's bodies and llama.cpp's."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Self, cast

from litestar import Response, Router, post
from litestar.openapi import ResponseSpec
from msgspec.structs import replace
from pydantic import BaseModel, Field, model_validator

from castwell.app.api import limits
from castwell.app.api.bodies import Body
from castwell.app.api.fields import MAX_INTEGER
from castwell.app.api.messages import Messages, PrefillFields
from castwell.app.api.replies import Json
from castwell.app.core.requests import Request
from castwell.app.core.service import Service
from castwell.app.core.settings import Settings
from castwell.app.http.errors import ERROR_RESPONSES
from castwell.app.http.openai.chat import ChatRequest
from castwell.app.http.requests import HttpRequest
from castwell.models.chat.prompt import ChatPrompt, Prompt, TextPrompt, TokenPrompt
from castwell.models.protocol import Tokenize, Tokens

_TokenId = Annotated[int, Field(ge=0, le=MAX_INTEGER)]


class TokenizeRequest(ChatRequest, PrefillFields):
    """With `messages` it is a chat's body, so that any chat can be counted as it would be sent."""

    messages: Messages = Field(default_factory=list, description="A conversation.")
    prompt: str | None = Field(None, description="A text, as `/v1/completions` reads it.")
    add_special_tokens: bool | None = Field(
        None, description="Give `prompt` the tokenizer's start token, if it has one. The default."
    )
    return_token_strs: bool = Field(False, description="Give each token's name.")
    content: str | None = Field(None, description="A text, under llama.cpp's name.")
    add_special: bool = Field(False, description="As `add_special_tokens`, for `content`.")
    parse_special: bool = Field(True, description="Read special tokens' names in a text as them.")
    with_pieces: bool = Field(False, description="Give each token with its text.")

    @model_validator(mode="after")
    def _has_one_input(self) -> Self:
        inputs = [self.prompt, self.content, self.messages or None]
        if sum(each is not None for each in inputs) != 1:
            raise ValueError("give one of `prompt`, `messages` and `content`")
        if self.messages and self.add_special_tokens:
            raise ValueError("`add_special_tokens` goes with `prompt`; a chat has its template's")
        return self

    def to_tokenize(self, service: Service) -> Tokenize:
        service.settings.adapter_number(self.model)  # refuses a model that is not served
        with_pieces = self.with_pieces or self.return_token_strs
        return Tokenize(self._prompt(service), not self.parse_special, with_pieces)

    def _prompt(self, service: Service) -> Prompt:
        if self.prompt is not None:
            return TextPrompt(self.prompt, add_special_tokens=self.add_special_tokens is not False)
        if self.content is not None:
            return TextPrompt(self.content, add_special_tokens=self.add_special)
        request = self.to_request(service.settings)
        is_to_be_answered = self.messages[-1].role != "assistant"
        if not is_to_be_answered or self.add_generation_prompt is not False:
            return service.shown_prompt(request)
        # There is nothing to continue, so only the header of the answer is left out.
        prompt = service.shown_prompt(dataclasses.replace(request, continues_last_message=False))
        return replace(cast(ChatPrompt, prompt), add_generation_prompt=False)


class DetokenizeRequest(Body):
    model: str | None = Field(None, description="The served model's name, or an adapter's.")
    tokens: Annotated[list[_TokenId], limits.items(limits.VALUES)] = Field(description="Token ids.")


class Piece(BaseModel):
    id: int = Field(description="The token's.")
    piece: str | list[int] = Field(description="Its text, or its bytes if they are not UTF-8.")


class TokenizeReply(BaseModel):
    count: int = Field(description="How many tokens there are.")
    max_model_len: int = Field(description="How many the context holds.")
    tokens: list[int] | list[Piece] = Field(description="Their ids, unless `with_pieces`.")
    token_strs: list[str] | None = Field(description="With `return_token_strs`.")


class DetokenizeReply(BaseModel):
    prompt: str = Field(description="The tokens' text, with special tokens' names.")
    content: str = Field(description="The same, under llama.cpp's name.")


async def count_prompt_tokens(http: HttpRequest, translate: Callable[[Settings], Request]) -> int:
    """Return the `prompt_tokens` that the request which `translate` makes would have."""
    service = http.service
    prompt = await http.compute(lambda: service.shown_prompt(translate(service.settings)))
    return len((await _ask(http, Tokenize(prompt))).tokens)


async def _ask(http: HttpRequest, tokenize: Tokenize) -> Tokens:
    group = http.service.queue.admit(http.exchange.caller)
    http.hold(group)
    return await group.ask(tokenize, Tokens)


def _piece(token: int, data: bytes) -> Json:
    try:
        return {"id": token, "piece": data.decode()}
    except UnicodeDecodeError:
        return {"id": token, "piece": list(data)}


_RESPONSES = {200: ResponseSpec(TokenizeReply, False, "The tokens."), **ERROR_RESPONSES}


@post("/tokenize", status_code=200, responses=_RESPONSES)
async def tokenize(request: HttpRequest, data: TokenizeRequest) -> Response[Any]:
    """Give the tokens of a text, or of a chat as the model would read it."""
    found = await _ask(request, await request.compute(partial(data.to_tokenize, request.service)))
    reply: Json = {
        "count": len(found.tokens),
        "max_model_len": found.max_model_len,
        "tokens": found.tokens,
        "token_strs": found.names if data.return_token_strs else None,
    }
    if data.with_pieces:
        pieces = map(_piece, found.tokens, found.pieces, strict=True)
        reply["tokens"] = await request.compute(partial(list, pieces))
    return Response(reply)


@post("/detokenize", status_code=200, responses=ERROR_RESPONSES)
async def detokenize(request: HttpRequest, data: DetokenizeRequest) -> DetokenizeReply:
    """Give the text of tokens."""
    request.service.settings.adapter_number(data.model)  # refuses a model that is not served
    found = await _ask(request, Tokenize(TokenPrompt(data.tokens), with_pieces=True))
    return DetokenizeReply(prompt=found.text, content=found.text)


router = Router("/", route_handlers=[tokenize, detokenize])
