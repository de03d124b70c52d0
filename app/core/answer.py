"""One answer of the model's, which may take several requests to the worker: to reason, to write, to call tools.

Each request has the answer so far as its prefill, and finds that in the prefix cache.
"""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple, cast

from msgspec.structs import replace

from castwell.app.core.service import Service
from castwell.app.http.bodies import reseeded
from castwell.app.http.errors import ApiError
from castwell.app.http.requests import HttpRequest
from castwell.models.protocol import Delta, Done, Generate, Usage

_REASONING_TOKENS = 2048


class Reasoning(NamedTuple):
    text: str


@dataclass
class ToolCall:
    id: str
    name: str
    arguments: str = ""


class Arguments(NamedTuple):
    """More of the latest call's."""

    text: str


@dataclass
class Answer:
    done: Done
    reasoning: str | None = None
    reasoning_tokens: int = 0
    calls: list[ToolCall] = field(default_factory=list)
    probabilities: dict[str, float] | None = None


Part = (
    Reasoning | Delta | ToolCall | Arguments | Answer
)  # one Answer comes last; the others only in a stream


async def final(parts: AsyncIterator[Part]) -> Answer:
    return cast(Answer, [part async for part in parts][-1])


class Turn:
    def __init__(
        self,
        service: Service,
        http: HttpRequest,
        request: Generate,
        field: str | None,
        reasoning_tokens: int | None,
    ) -> None:
        self.service, self.http, self.request, self.field = service, http, request, field
        self._reasoning_tokens = reasoning_tokens
        self._usage: Usage | None = None
        self._reasoning: str | None = None
        self._tokens_reasoned = 0
        self._requests_made = count()
        self.prefill = ""
        self.latest: Done

    @property
    def tokens_left(self) -> int | None:
        budget = self.request.max_tokens
        return (
            budget
            if budget is None or self._usage is None
            else budget - self._usage.completion_tokens
        )

    async def write(self, **changes: Any) -> AsyncIterator[Delta]:
        """Go on with the answer, by a request that differs from the turn's in `changes`. Its end is in `latest`."""
        if (left := self.tokens_left) is not None and left <= 0:
            raise ApiError(
                "max_tokens_reached", "the budget ended before the answer did", "max_tokens"
            )
        request = self._next_request(
            **{"max_tokens": left, "up_to_context": bool(self._usage), **changes}
        )
        async for reply in self.service.generate(self.http, request, self.field):
            if isinstance(reply, Delta):
                yield reply
            else:
                self.latest, self.prefill = reply, self.prefill + reply.text
        self._count(self.latest.usage, self.latest.usage.completion_tokens)

    async def peek(self, **changes: Any) -> Done:
        """See how the model would go on. That is no part of the answer, and costs none of its budget."""
        plain = {
            "constraint": None,
            "max_tokens": None,
            "stream": False,
            "stop": (),
            "logprobs": None,
        }
        request = self._next_request(**plain | changes, up_to_context=True)
        done = cast(
            Done,
            [reply async for reply in self.service.generate(self.http, request, self.field)][-1],
        )
        self._count(done.usage, 0)
        return done

    def _next_request(self, **changes: Any) -> Generate:
        """Each has a seed of its own, or all would draw the same noise."""
        request = reseeded(self.request, next(self._requests_made) << 32)
        return replace(request, prefill=self.prefill, **changes)

    def _count(self, usage: Usage, written: int) -> None:
        """The prompt's counts are the first request's, as the others' prompts hold the answer so far."""
        so_far = self._usage or replace(usage, completion_tokens=0)
        self._usage = replace(so_far, completion_tokens=so_far.completion_tokens + written)

    async def reason(self, needed: int = 1) -> AsyncIterator[Reasoning]:
        """Let the model think, if it does that, and leave at least `needed` tokens for the answer."""
        request = self.request
        if (opening := await self.service.reasoning_opening(self.http, request)) is None:
            return
        if request.constraint:  # a fault in it should not wait for the thinking
            needed = max(
                needed,
                (
                    await self.service.check(self.http, request.constraint, [], self.field)
                ).min_tokens,
            )
        budget = _REASONING_TOKENS if self._reasoning_tokens is None else self._reasoning_tokens
        if request.max_tokens:
            most = request.max_tokens // 2 if self._reasoning_tokens is None else budget
            budget = min(budget, most, request.max_tokens - needed)
        self.prefill, self._reasoning = opening, ""
        if budget > 0:
            free = {"constraint": None, "logprobs": None, "confidence": False}
            async for delta in self.write(
                **free, max_tokens=budget, stop=("</think>",), up_to_context=True
            ):
                yield Reasoning(delta.text)
            self._reasoning, self._tokens_reasoned = (
                self.latest.text,
                self.latest.usage.completion_tokens,
            )
        self.prefill = f"{self.prefill.rstrip()}\n</think>\n\n"

    def finish(self, done: Done, **extras: Any) -> Answer:
        return Answer(
            replace(done, usage=self._usage or done.usage),
            self._reasoning,
            self._tokens_reasoned,
            **extras,
        )

    async def answer(self) -> AsyncIterator[Part]:
        async for thought in self.reason():
            yield thought
        async for delta in self.write():
            yield delta
        yield self.finish(self.latest)
