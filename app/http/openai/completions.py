"""`/v1/completions`."""

from itertools import accumulate
from typing import Annotated, Any, ClassVar

from litestar import Response, post
from pydantic import Field, Strict

from castwell.app.api import limits
from castwell.app.api.fields import TokenId
from castwell.app.api.foreign import Foreign
from castwell.app.api.replies import Json
from castwell.app.core.events import Answer, Event
from castwell.app.core.requests import Request
from castwell.app.core.settings import Settings
from castwell.app.http.openai.choices import respond
from castwell.app.http.openai.fields import OpenAiFields
from castwell.app.http.openai.foreign import COMPLETIONS
from castwell.app.http.openai.replies import CompletionReply, responses_with
from castwell.app.http.requests import HttpRequest
from castwell.models.chat.prompt import Prompt, TextPrompt, TokenPrompt
from castwell.models.protocol import Delta, TokenScore

_DEFAULT_MAX_TOKENS = 16  # OpenAI's, which would only cut a constrained text off

_Tokens = Annotated[list[Annotated[TokenId, Strict()]], limits.items(limits.VALUES, min_items=1)]
_Prompts = Annotated[list[str | _Tokens], limits.items(limits.PROMPTS, min_items=1)]


class CompletionRequest(OpenAiFields):
    foreign: ClassVar[Foreign] = COMPLETIONS

    prompt: str | _Prompts | _Tokens = Field(
        description="The text or the token ids to continue, or several."
    )
    logprobs: int | None = Field(
        None, ge=0, le=20, description="Give log-probabilities, with so many alternatives."
    )
    add_special_tokens: bool = Field(
        True, description="Give a text the tokenizer's start token, if it has one."
    )

    def to_request(self, settings: Settings) -> Request:
        if "max_tokens" not in self.model_fields_set and self.constraint_field() is None:
            self.max_tokens = max(_DEFAULT_MAX_TOKENS, self.min_tokens)
        given: list[Any] = [self.prompt]
        if isinstance(self.prompt, list) and not isinstance(self.prompt[0], int):
            given = self.prompt
        return self.openai_request(list(map(self._as_prompt, given)), self.logprobs, settings)

    def _as_prompt(self, given: str | list[int]) -> Prompt:
        if isinstance(given, str):
            return TextPrompt(given, self.cache_salt or "", self.add_special_tokens)
        return TokenPrompt(given, self.cache_salt or "")


class _TextWriter:
    reply_object = "text_completion"
    chunk_object = "text_completion"

    def __init__(self) -> None:
        self._offset = 0

    def whole(self, answer: Answer) -> Json:
        return self._write(answer.done.text, answer.done.scores)

    def chunk(self, event: Event) -> Json:
        if isinstance(event, Delta):
            return self._write(event.text, event.scores)
        return self._write("", [])

    def _write(self, text: str, scores: list[TokenScore]) -> Json:
        logprobs = _logprobs(scores, self._offset) if scores else None
        self._offset += len(text)
        return {"text": text, "logprobs": logprobs}


def _logprobs(scores: list[TokenScore], offset: int) -> Json:
    tokens = [score.data.decode(errors="replace") for score in scores]
    alternatives = [
        {data.decode(errors="replace"): logprob for data, logprob in score.alternatives}
        for score in scores
    ]
    return {
        "tokens": tokens,
        "token_logprobs": [score.logprob for score in scores],
        "top_logprobs": alternatives,
        "text_offset": list(accumulate(map(len, tokens[:-1]), initial=offset)),
    }


@post("/v1/completions", status_code=200, responses=responses_with(CompletionReply))
async def completions(request: HttpRequest, data: CompletionRequest) -> Response[Any]:
    """Continue a text."""
    return await respond(request, data, _TextWriter)
