"""Scores whole choices. Decoding token by token favours those that share a likely first token."""

import asyncio
import math
import random
from collections.abc import AsyncIterator
from typing import cast

from msgspec.structs import replace

from castwell.app.core.answer import Part, Turn
from castwell.app.http import limits
from castwell.app.http.errors import ApiError
from castwell.grammars.constraint import Constraint
from castwell.models.protocol import Delta, Done, Sampling


async def score_choices(turn: Turn, choices: list[str]) -> AsyncIterator[Part]:
    request, choices = turn.request, list(dict.fromkeys(choices))
    if len(choices) > limits.SCORED_CHOICES:
        raise ApiError(
            "invalid_request", f"`score` takes at most {limits.SCORED_CHOICES} choices", "choices"
        )
    if request.sampling != Sampling(
        temperature=request.sampling.temperature, seed=request.sampling.seed
    ):
        raise ApiError(
            "invalid_request",
            "of the sampling fields, `score` takes only `temperature` and `seed`",
            "score",
        )
    group = turn.service.admit(turn.http, wanted=len(choices))
    places = asyncio.Semaphore(group.places)
    checked = await turn.service.check(
        turn.http, cast(Constraint, request.constraint), [], turn.field
    )
    async for thought in turn.reason():
        yield thought

    async def scored(choice: str) -> Done:
        forcing = replace(
            request, constraint=None, force=choice, logprobs=0, stream=False, prefill=turn.prefill
        )
        async with places:
            return cast(
                Done,
                [reply async for reply in turn.service.generate(turn.http, forcing, turn.field)][
                    -1
                ],
            )

    first = await scored(choices[0])  # leaves the prompt in the cache for the others
    results = [first, *await asyncio.gather(*map(scored, choices[1:]))]
    totals = [sum(score.logprob for score in result.scores) for result in results]
    weights = [math.exp(total - max(totals)) for total in totals]
    index = weights.index(1.0)
    if temperature := request.sampling.temperature:
        tempered = [weight ** (1 / temperature) for weight in weights]
        index = random.Random(request.sampling.seed).choices(range(len(choices)), tempered)[0]  # noqa: S311
    yield Delta(request.id, choices[index], [])
    usage = replace(
        first.usage, completion_tokens=sum(result.usage.completion_tokens for result in results)
    )
    probabilities = {
        choice: round(weight / sum(weights), 6)
        for choice, weight in zip(choices, weights, strict=True)
    }
    yield turn.finish(
        replace(first, text=choices[index], engine=checked.engine, usage=usage),
        probabilities=probabilities,
    )
