"""Answers several questions about one input, by scoring the options of each."""

from msgspec.structs import replace

from castwell.app.core import labels
from castwell.app.core.events import Events
from castwell.app.core.requests import Decide, Question
from castwell.app.core.scoring import Context, Priors, Scorer, Scores, first_then_rest, softmax
from castwell.app.core.writer import AnswerWriter


async def decide(method: Decide, priors: Priors, writer: AnswerWriter) -> Events:
    async for thought in writer.reason():
        yield thought
    scorer = Scorer(writer.group, priors, "questions")

    async def score(question: Question) -> Scores:
        # As a prefill the question comes after the input, which all questions then share.
        prefill = f"{writer.prefill}Question: {question.text}\nAnswer:"
        texts = labels.in_plain_words(question.options)
        prior_weight = labels.PRIOR_WEIGHT
        if any(question.descriptions):
            texts = list(map(_described, texts, question.descriptions, strict=True))
            prior_weight = 1  # any less would count against the longer descriptions
        context = Context(writer.prompt, prefill)
        return await scorer.calibrated(context, Context(method.blank, prefill), texts, prior_weight)

    results = await first_then_rest(score, method.questions, writer.group.places)
    first = results[0].first
    writer.count(first.usage, written=sum(sum(scores.token_counts) for scores in results))
    answer = writer.finish(replace(first, text="", finish_reason="stop", scores=[]))
    answer.decisions = [softmax(scores.logprobs) for scores in results]
    yield answer


def _described(text: str, description: str) -> str:
    return f"{text}: {description}" if description else text
