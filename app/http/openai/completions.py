"""`/v1/completions`."""

from dataclasses import replace
from itertools import accumulate
from typing import Annotated, Any, Literal

from litestar import Response, post
from pydantic import Field

from castwell.app.api import limits
from castwell.app.api.replies import Json
from castwell.app.core.events import Answer, Event
from castwell.app.core.requests import Request
from castwell.app.core.settings import Settings
from castwell.app.http.openai.choices import respond
from castwell.app.http.openai.fields import OpenAiFields
from castwell.app.http.openai.replies import CompletionReply, responses_with
from castwell.app.http.requests import HttpRequest
from castwell.models.protocol import Delta, Report, TokenScore

_DEFAULT_MAX_TOKENS = 16  # OpenAI's, which would only cut a constrained text off


class CompletionRequest(OpenAiFields):
    prompt: str | Annotated[list[str], limits.items(limits.PROMPTS, min_items=1)] = Field(
        description="The text to continue, or several."
    )
    logprobs: int | None = Field(
        None, ge=0, le=20, description="Give log-probabilities, with so many alternatives."
    )
    echo: Literal[False] | None = Field(None, description="Only false is supported.")
    best_of: Literal[1] | None = Field(None, description="Only 1 is supported.")

    def to_request(self, settings: Settings) -> Request:
        if "max_tokens" not in self.model_fields_set and self.constraint_field() is None:
            self.max_tokens = _DEFAULT_MAX_TOKENS
        texts = [self.prompt] if isinstance(self.prompt, str) else self.prompt
        request = self.openai_request([self.text_prompt(text) for text in texts], settings)
        return replace(request, report=Report(bool(self.stream), self.logprobs))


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
    return await respond(request, data.to_request, _TextWriter, data.stream_options)
