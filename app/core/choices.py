"""Scores whole choices. Decoding token by token favours those that share a likely first token."""

import asyncio
import math
import random

from msgspec.structs import replace

from castwell.app.core.errors import ServiceError
from castwell.app.core.events import Events
from castwell.app.core.writer import AnswerWriter
from castwell.models.protocol import Delta, Done, Prefill, Sampling, Score

_MAX_CHOICES = 100


class ChoiceScorer:
    def __init__(self, choices: list[str], sampling: Sampling) -> None:
        self.choices = list(dict.fromkeys(choices))
        self._sampling = sampling
        if len(self.choices) > _MAX_CHOICES:
            message = f"`score` takes at most {_MAX_CHOICES} choices"
            raise ServiceError("invalid_request", message, "choices")
        if sampling != Sampling(temperature=sampling.temperature, seed=sampling.seed):
            message = "of the sampling fields, `score` takes only `temperature` and `seed`"
            raise ServiceError("invalid_request", message, "score")

    async def answer(self, writer: AnswerWriter) -> Events:
        constraint = writer.request.constraint
        engine = (await writer.check_constraint(constraint)).engine if constraint else None
        async for thought in writer.reason():
            yield thought

        results = await self._score_all(writer)
        logprobs = [sum(score.logprob for score in result.scores) for result in results]
        weights = [math.exp(logprob - max(logprobs)) for logprob in logprobs]
        chosen = self._pick(weights)
        yield Delta(results[0].id, chosen)

        scored_tokens = sum(result.usage.completion_tokens for result in results)
        usage = replace(results[0].usage, completion_tokens=scored_tokens)
        answer = writer.finish(replace(results[0], text=chosen, engine=engine, usage=usage))
        answer.probabilities = {
            choice: round(weight / sum(weights), 6)
            for choice, weight in zip(self.choices, weights, strict=True)
        }
        yield answer

    async def _score_all(self, writer: AnswerWriter) -> list[Done]:
        places = asyncio.Semaphore(writer.group.places)

        async def score(choice: str) -> Done:
            request = Score(writer.prompt, choice, Prefill(writer.prefill))
            async with places:
                return await writer.group.ask(request, Done, writer.request.constraint_param)

        first = await score(self.choices[0])  # leaves the prompt in the cache for the others
        others = await asyncio.gather(*map(score, self.choices[1:]))
        return [first, *others]

    def _pick(self, weights: list[float]) -> str:
        temperature = self._sampling.temperature
        if not temperature:
            return self.choices[weights.index(max(weights))]
        tempered = [weight ** (1 / temperature) for weight in weights]
        return random.Random(self._sampling.seed).choices(self.choices, tempered)[0]  # noqa: S311
