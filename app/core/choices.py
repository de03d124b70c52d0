"""Scores whole choices. Decoding token by token favours those that share a likely first token."""

import json
import random

from msgspec.structs import replace

from castwell.app.core import labels
from castwell.app.core.errors import ServiceError
from castwell.app.core.events import Events
from castwell.app.core.requests import Request
from castwell.app.core.scoring import Context, Priors, Scorer, Scores, softmax
from castwell.app.core.writer import AnswerWriter
from castwell.grammars.engines import EngineName
from castwell.models.chat.prompt import ChatPrompt
from castwell.models.protocol import Delta, Sampling

MAX_CHOICES = 1000


def choices_to_score(request: Request) -> list[str] | None:
    """Return None if the answer is to be decoded. A few choices are scored without being asked."""
    constraint = request.constraint
    if request.score is False or constraint is None or constraint.kind != "choice":
        return None
    choices = list(dict.fromkeys(json.loads(constraint.source)))
    sampling = request.sampling
    is_plain = sampling == Sampling(temperature=sampling.temperature, seed=sampling.seed)
    if request.score is None:
        is_chat = isinstance(request.prompts[0], ChatPrompt)
        can_score = len(choices) > 1 and is_plain and is_chat and not request.needs_tokens
        return choices if can_score and labels.are_few(choices) else None

    if len(choices) > MAX_CHOICES:
        message = f"`score` takes at most {MAX_CHOICES:,} choices"
        raise ServiceError("invalid_request", message, request.constraint_param)
    if not is_plain:
        message = "of the sampling fields, `score` takes only `temperature` and `seed`"
        raise ServiceError("invalid_request", message, "score")
    return choices


class ChoiceScorer:
    def __init__(self, choices: list[str], priors: Priors) -> None:
        self._choices = choices
        self._priors = priors

    async def answer(self, writer: AnswerWriter) -> Events:
        request = writer.request
        engine: EngineName | None = None
        if request.constraint:
            await writer.check_constraint(request.constraint)
            engine = "cursor"  # scoring needs no masks
        async for thought in writer.reason():
            yield thought

        scores = await self._score(writer)
        index = _pick(scores.logprobs, request.sampling, writer.sample)
        tokens = sum(scores.token_counts) if request.score else scores.token_counts[index]
        if not request.score and writer.tokens_left is not None and tokens > writer.tokens_left:
            async for delta in writer.write_text():  # which knows what to do with a short budget
                yield delta
            yield writer.finish(writer.latest)
            return

        chosen = self._choices[index]
        yield Delta(scores.first.id, chosen)
        writer.count(scores.first.usage, written=tokens)
        done = replace(scores.first, text=chosen, finish_reason="stop", engine=engine, scores=[])
        answer = writer.finish(done)
        shares = [round(share, 6) for share in softmax(scores.logprobs)]
        answer.probabilities = dict(zip(self._choices, shares, strict=True))
        yield answer

    async def _score(self, writer: AnswerWriter) -> Scores:
        prompt = writer.prompt
        scorer = Scorer(writer.group, self._priors, writer.request.constraint_param)
        if not (writer.request.calibrate and isinstance(prompt, ChatPrompt)):
            return await scorer.score(Context(prompt, writer.prefill), self._choices, ends=True)
        # The choices are not listed, as a small model then takes the first.
        lead_in = labels.lead_in(self._choices)
        may_fold = not writer.chat_format.may_reason  # a system message may switch reasoning off
        prompt, blank_prompt = labels.with_and_without_input(prompt, self._choices, may_fold)
        context = Context(prompt, writer.prefill + lead_in)
        blank = Context(blank_prompt, writer.empty_thought + lead_in)
        texts = labels.in_plain_words(self._choices)
        return await scorer.calibrated(context, blank, texts, labels.PRIOR_WEIGHT)


def _pick(logprobs: list[float], sampling: Sampling, sample: int) -> int:
    best = max(logprobs)
    if not sampling.temperature:
        return logprobs.index(best)
    weights = softmax([(logprob - best) / sampling.temperature for logprob in logprobs])
    seed = None if sampling.seed is None else sampling.seed ^ sample
    return random.Random(seed).choices(range(len(weights)), weights)[0]  # noqa: S311
