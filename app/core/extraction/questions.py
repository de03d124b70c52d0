"""Asks again, as a plain question, for a value of a scan that the model doubted.

Small vision models were trained to answer such questions, and hardly to write JSON.
"""

import math
import re
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from castwell.app.core.extraction.scans import repeats_description
from castwell.app.core.extraction.values import Value
from castwell.app.core.labels import in_plain_words
from castwell.app.core.learning.places import Place
from castwell.app.core.learning.quoting import QUOTE_KEYWORD
from castwell.grammars.values.amounts import amounts_by_place
from castwell.models.protocol import Done

ANSWER_TOKENS = 64

_SURE = 0.9
_MAX_QUESTIONS = 16  # for a page
_DESCRIPTION_CHARACTERS = 300
# No constraint vouches for an answer's tokens, and its ending counts too.
_ANSWER_ALLOWANCE = 2
# One number with its currency, and no sign, scale or sentence.
_PLAIN_AMOUNT = re.compile(r"([A-Z]{1,3}|[A-Z]{0,2}[$€£¥₹])? ?\d[\d.,' ]*( ?([A-Z]{3}|[$€£¥₹]))?")


class Question(NamedTuple):
    key: str
    text: str
    is_number: bool
    place: Place


def questions_about(record: Value, schema: object) -> list[Question]:
    """They are for the record's own plain strings and numbers."""
    if not isinstance(record.content, dict):
        return []
    root = Place.of(schema)
    questions = []
    for key, value in record.content.items():
        place = root.member(key)
        types = place.types - {"null"}
        is_doubted = value.content is not None and value.evidence.confidence < _SURE
        is_special = place.constants or place.values_of("format")
        is_free = False in place.values_of(QUOTE_KEYWORD)  # as a summary is
        if is_doubted and types in ({"string"}, {"number"}) and not (is_special or is_free):
            questions.append(Question(key, _wording(key, place), types == {"number"}, place))
    return questions[:_MAX_QUESTIONS]


def _wording(key: str, place: Place) -> str:
    (name,) = in_plain_words([key])
    text = f"What is the{name}?"
    for description in place.values_of("description")[:1]:
        text += f" {str(description)[:_DESCRIPTION_CHARACTERS].removesuffix('.')}."
    return f"{text}\nGive a very brief answer."


def better_value(first: Value, question: Question, done: Done, locale: str | None) -> Value | None:
    """Return what the answer says, unless it is no value or is less likely than the first."""
    confidence = math.exp(sum(score.logprob for score in done.scores))
    text = " ".join(done.text.split())
    if text != first.content:
        text = text.removesuffix(".")  # the sentence's
    is_likely = _ANSWER_ALLOWANCE * confidence > first.evidence.confidence
    if not (text and is_likely and done.finish_reason == "stop"):
        return None
    if repeats_description(text, question.place):
        return None
    value = Value(text, replace(first.evidence, confidence=confidence), page=first.page)
    if not question.is_number:
        return value

    amounts = [meaning for _, meaning in amounts_by_place(text, locale)]
    if len(amounts) != 1 or not _PLAIN_AMOUNT.fullmatch(text):
        return None
    value.content = msgspec.Raw(f"{amounts[0].values[0]:f}")
    value.is_ambiguous = not amounts[0].is_sure
    return value
