"""Scores a record's own enums that must have a value, as `/generate/choice` scores choices."""

from typing import Any, NamedTuple

from msgspec.structs import replace

from castwell.app.core import labels
from castwell.app.core.choices import MAX_CHOICES
from castwell.app.core.extraction.values import Value
from castwell.app.core.outline import resolve
from castwell.app.core.scoring import Context, Scorer, Scores, softmax
from castwell.grammars.forms.schema.pointers import child_pointer
from castwell.models.chat.prompt import ChatPrompt
from castwell.models.protocol import Evidence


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


async def classify(
    label: Label, scorer: Scorer, prompt: ChatPrompt, prefill: str
) -> tuple[Value, Scores]:
    """`prompt` gives the document, and the caller's options for the template and the cache."""
    prefill += labels.lead_in(label.options)

    def context(text: str) -> Context:
        message = f"{label.question}\n\n{text}"
        return Context(replace(prompt, document=message, instructions=()), prefill)

    texts = labels.in_plain_words(label.options)
    asked = context(prompt.document or "")
    scores = await scorer.calibrated(asked, context(""), texts, labels.PRIOR_WEIGHT)
    confidence, option = max(zip(softmax(scores.logprobs), label.options, strict=True))
    evidence = Evidence(child_pointer("", label.key), "inferred", confidence)
    return Value(option, evidence), scores
