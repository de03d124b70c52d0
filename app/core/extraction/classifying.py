"""Scores a record's own enums that must have a value, as `/generate/choice` scores choices."""

import math
from typing import Any, NamedTuple

from msgspec.structs import replace

from castwell.app.core import labels
from castwell.app.core.choices import MAX_CHOICES
from castwell.app.core.extraction.values import Value
from castwell.app.core.learning.examples import Example, similarity
from castwell.app.core.outline import resolve
from castwell.app.core.scoring import Context, Scorer, Scores, softmax
from castwell.grammars.forms.schema.pointers import child_pointer
from castwell.models.chat.prompt import ChatPrompt
from castwell.models.protocol import Evidence

# With examples, three things that err in different ways choose together.
_SCORE_WEIGHT = 0.3
_WRITTEN_BONUS = 0.7
_MIN_VOTE = 0.005  # for an option that no example shows


class Label(NamedTuple):
    """A field whose value is one of several strings."""

    key: str
    options: list[str]
    question: str


def find_labels(schema: Any, instruction: str) -> list[Label]:
    if not isinstance(schema, dict) or not isinstance(schema.get("properties"), dict):
        return []
    required = schema.get("required")
    required = {key for key in required if isinstance(key, str)} if type(required) is list else ()
    found = []
    for key, field in schema["properties"].items():
        if key not in required or not isinstance(field, dict):
            continue
        target = resolve(schema, field.get("$ref"))
        merged = target | field if isinstance(target, dict) else field
        options = merged.get("enum")
        if not isinstance(options, list) or not 1 < len(options) <= MAX_CHOICES:
            continue
        if all(isinstance(option, str) for option in options):
            question = _question(key, merged, instruction, len(schema["properties"]) == 1)
            found.append(Label(key, list(dict.fromkeys(options)), question))
    return found


def _question(key: str, field: dict[str, Any], instruction: str, is_alone: bool) -> str:
    description = field.get("description")
    if is_alone and instruction:
        return f"{instruction} {description}" if description else instruction
    (name,) = labels.in_plain_words([key])
    question = f"What is the{name} of this text?"
    return f"{question} {description}" if description else question


def votes_for(label: Label, examples: list[Example], text: str, record: Value) -> list[float]:
    """Return log-odds for each option, from the examples and from what the model wrote."""
    votes = dict.fromkeys(label.options, _MIN_VOTE)
    for example in examples:
        option = example.value.get(label.key) if isinstance(example.value, dict) else None
        if isinstance(option, str) and option in votes:
            votes[option] += similarity(text, example.text) ** 2
    written = record.content[label.key].content
    return [math.log(vote) + _WRITTEN_BONUS * (each == written) for each, vote in votes.items()]


async def classify(
    label: Label, scorer: Scorer, prompt: ChatPrompt, prefill: str, votes: list[float] | None
) -> tuple[Value, Scores]:
    """`prompt` gives the document, and the caller's options for the template and the cache."""
    prefill += labels.lead_in(label.options)

    def context(text: str) -> Context:
        message = f"{label.question}\n\n{text}"
        return Context(replace(prompt, document=message, instructions=(), examples=[]), prefill)

    texts = labels.in_plain_words(label.options)
    asked = context(prompt.document or "")
    scores = await scorer.calibrated(asked, context(""), texts, labels.PRIOR_WEIGHT)
    logits = scores.logprobs
    if votes:
        logits = [_SCORE_WEIGHT * each + vote for each, vote in zip(logits, votes, strict=True)]
    confidence, option = max(zip(softmax(logits), label.options, strict=True))
    evidence = Evidence(child_pointer("", label.key), "inferred", confidence)
    return Value(option, evidence), scores
