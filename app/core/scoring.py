"""Asks a worker how likely each of several texts is, and corrects that for the model's habits."""

import asyncio
import math
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Sequence
from hashlib import blake2b
from typing import NamedTuple

import msgspec

from castwell.app.core.queue import Group
from castwell.models.chat.prompt import Prompt
from castwell.models.protocol import Done, Prefill, Score

USEFUL_PLACES = 64  # so many texts fill a pass

_CACHED_PRIORS = 1024
_MIN_OWN_SHARE = 1e-9


class Context(NamedTuple):
    """What comes before a scored text."""

    prompt: Prompt
    prefill: str


class Scores(NamedTuple):
    logprobs: list[float]
    token_counts: list[int]
    first: Done  # its usage has the prompt's counts


class Priors:
    """The scores for a blank input. They are the same for each row of a job, so they are kept."""

    def __init__(self) -> None:
        self._by_digest: OrderedDict[bytes, list[float]] = OrderedDict()

    async def get(self, scorer: Scorer, blank: Context, texts: list[str]) -> list[float]:
        tenant = scorer.group.caller.tenant
        digest = blake2b(msgspec.json.encode([tenant, scorer.group.adapter, blank, texts])).digest()
        if digest not in self._by_digest:
            self._by_digest[digest] = (await scorer.score(blank, texts)).logprobs
        self._by_digest.move_to_end(digest)
        if len(self._by_digest) > _CACHED_PRIORS:
            self._by_digest.popitem(last=False)
        return self._by_digest[digest]


class Scorer:
    def __init__(self, group: Group, priors: Priors, param: str | None) -> None:
        """`param` is the field to blame for a failure."""
        self.group = group
        self._priors = priors
        self._param = param
        self._places = asyncio.Semaphore(group.places)

    async def score(self, context: Context, texts: list[str], ends: bool = False) -> Scores:
        """With `ends`, the answer must also end after the text."""

        async def score_one(text: str) -> Done:
            request = Score(context.prompt, text, Prefill(context.prefill), ends)
            async with self._places:
                return await self.group.ask(request, Done, self._param)

        results = await first_then_rest(score_one, texts, self.group.places)
        logprobs = [sum(score.logprob for score in result.scores) for result in results]
        if not ends:
            spellings = [tuple(score.data for score in result.scores) for result in results]
            logprobs = without_longer_texts(spellings, logprobs)
        token_counts = [result.usage.completion_tokens for result in results]
        return Scores(logprobs, token_counts, results[0])

    async def calibrated(
        self, context: Context, blank: Context, texts: list[str], prior_weight: float
    ) -> Scores:
        """Take from each score what the text scores after a blank input, times `prior_weight`."""
        scores = await self.score(context, texts)
        priors = await self._priors.get(self, blank, texts)
        pairs = zip(scores.logprobs, priors, strict=True)
        corrected = [logprob - prior_weight * prior for logprob, prior in pairs]
        return scores._replace(logprobs=corrected)


async def first_then_rest[T, R](
    work: Callable[[T], Awaitable[R]], items: Sequence[T], at_once: int
) -> list[R]:
    """Work on each item. The first goes alone, and leaves the prompt in the cache for the rest."""
    first = await work(items[0])
    return [first, *await several_at_once(work, items[1:], at_once)]


async def several_at_once[T, R](
    work: Callable[[T], Awaitable[R]], items: Sequence[T], at_once: int
) -> list[R]:
    results = {}
    indexes = iter(range(len(items)))

    async def work_through() -> None:
        for index in indexes:
            results[index] = await work(items[index])

    await asyncio.gather(*(work_through() for _ in range(min(at_once, len(items)))))
    return [results[index] for index in range(len(items))]


def without_longer_texts(spellings: list[tuple[bytes, ...]], logprobs: list[float]) -> list[float]:
    """The chance of "card" includes that of "card fee". Take that out, if both are scored."""
    own_shares = [1.0] * len(spellings)
    prefixes: list[int] = []  # of the current text, shortest first
    for index in sorted(range(len(spellings)), key=spellings.__getitem__):
        while prefixes and not _extends(spellings[index], spellings[prefixes[-1]]):
            prefixes.pop()
        if prefixes:
            own_shares[prefixes[-1]] -= math.exp(logprobs[index] - logprobs[prefixes[-1]])
        prefixes.append(index)
    return [
        logprob + math.log(max(share, _MIN_OWN_SHARE))
        for logprob, share in zip(logprobs, own_shares, strict=True)
    ]


def _extends(longer: tuple[bytes, ...], shorter: tuple[bytes, ...]) -> bool:
    return len(longer) > len(shorter) and longer[: len(shorter)] == shorter


def softmax(logits: list[float]) -> list[float]:
    top = max(logits)
    weights = [math.exp(logit - top) for logit in logits]
    total = sum(weights)
    return [weight / total for weight in weights]
