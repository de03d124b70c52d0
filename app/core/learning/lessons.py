"""Writes a labelled row as an extraction would read and write it, to show it or to train on it."""

import re
from typing import Any, NamedTuple

import msgspec

from castwell.app.core.learning.examples import Example
from castwell.app.core.learning.places import Place
from castwell.app.core.learning.quoting import QUOTE_KEYWORD
from castwell.grammars.grounding.mentions import Mentions
from castwell.models.protocol import Values

_JSON_NUMBER = re.compile(r"(0|[1-9]\d*)(\.\d+)?", re.ASCII)


class Lesson(NamedTuple):
    document: str
    answer: str


def one_line(value: Any) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()


def completed(place: Place, value: Any) -> Any:
    """Put keys in the schema's order, with null for each that is asked and that it lacks."""
    if isinstance(value, list):
        return [completed(place.item(index), item) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    branch = place.branch_for(value)
    required = branch.get("required")
    asked = required if isinstance(required, list) else []
    listed = [key for key in branch["properties"] if key in value or key in asked]
    keys = dict.fromkeys([*listed, *value])
    return {key: completed(place.member(key), value.get(key)) for key in keys}


def lesson_from(example: Example, root: Place, values: Values) -> Lesson:
    """`example` has its text as the model is shown it. Copying is easier than respelling."""
    mentions = Mentions(example.text, values.locale, kinds=set())

    def spelled(place: Place, value: Any) -> Any:
        if False in place.values_of(QUOTE_KEYWORD):
            return value
        if isinstance(value, dict):
            return {key: spelled(place.member(key), member) for key, member in value.items()}
        if isinstance(value, list):
            return [spelled(place.item(index), item) for index, item in enumerate(value)]
        if value is None or isinstance(value, bool) or value in place.constants:
            return value
        if isinstance(value, str):
            return _spelled_string(value, place, mentions, values.convert)
        return _spelled_number(value, place, mentions)

    return Lesson(example.text, one_line(spelled(root, completed(root, example.value))))


def _spelled_string(value: str, place: Place, mentions: Mentions, converts: bool) -> str:
    formats = place.values_of("format")
    places = []
    if formats == ["date"] and converts:
        places = mentions.of_formatted(value)
    elif not formats and "number" not in place.types:
        places = mentions.of_quote(value) or mentions.of_quote(value, any_case=True)
        places = places or mentions.of_identifier(value)
    return mentions.text_at(places[0]) if places else value


def _spelled_number(value: float, place: Place, mentions: Mentions) -> Any:
    if "number" in place.types:
        for text in map(mentions.text_at, mentions.of_number(str(value))):
            if _JSON_NUMBER.fullmatch(text) and float(text) == value:
                return msgspec.Raw(text)
    return value
