"""Judges whether a document states a value."""

import json
import re
from typing import NamedTuple

from castwell.grammars.grounding.cursor import QuotingCursor
from castwell.grammars.grounding.mentions import Mentions
from castwell.grammars.grounding.stretches import Place
from castwell.models.protocol import Support

_FEW_OPTIONS = 64
_DURATION = re.compile(r"PT?\d[\dYMWDTHS.]*")


class Verdict(NamedTuple):
    support: Support
    places: list[Place]
    is_quote: bool = False


def judge(value: bytes, before: QuotingCursor, mentions: Mentions) -> Verdict:
    """`value` is a scalar's JSON, and `before` the cursor at which it began."""
    if value == b"null":
        return Verdict("absent", [])
    constants = before.constants()
    is_constant = any(reader.has(value) for reader in constants)
    if before.is_free or (is_constant and _is_only_value(before)):
        return Verdict("free", [])

    if value in (b"true", b"false"):
        return _stated_or("inferred", mentions.of_name(before.key))
    if not value.startswith(b'"'):
        otherwise: Support = "inferred" if is_constant else "unsupported"
        return _stated_or(otherwise, mentions.of_number(value.decode()))
    text = json.loads(value)
    if is_constant:
        return _stated_or("inferred", mentions.of_words(text))
    places = mentions.stretches.places(value[1:-1])
    if places:
        return Verdict("stated", places, before.begins_quote)
    if before.has_mark("format") and _DURATION.fullmatch(text):
        return Verdict("inferred", [])
    if before.begins_quote:
        return Verdict("unsupported", [])
    return _stated_or("unsupported", mentions.of_formatted(text))


def lacks_every_option(before: QuotingCursor, mentions: Mentions) -> bool:
    """Whether a value is null or one of a few constants, of which the document has none."""
    constants = before.constants()
    if len(constants) < len(before.next_variants()) or before.is_free:
        return False
    options = [text for reader in constants for text in reader.texts[:_FEW_OPTIONS]]
    if b"null" not in options or len(options) >= _FEW_OPTIONS:
        return False
    return all(judge(option, before, mentions).support != "stated" for option in options)


def judge_container(inner: set[Support]) -> Verdict:
    """One value that is stated carries it. Without one, a missing value counts against it."""
    if "stated" in inner:
        return Verdict("stated", [])
    if "unsupported" in inner or inner == {"absent"}:
        return Verdict("unsupported", [])
    return Verdict("free", [])


def _stated_or(otherwise: Support, places: list[Place]) -> Verdict:
    return Verdict("stated" if places else otherwise, places)


def _is_only_value(before: QuotingCursor) -> bool:
    return len(before.next_variants()) == 1 and len(before.constants()[0].texts) == 1
