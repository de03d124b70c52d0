"""Finds the fields whose labels are not quotations, so that they are not held to the text."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, Literal

from castwell.app.core.learning.examples import Example
from castwell.app.core.learning.places import FieldPath, Place
from castwell.grammars.grounding.mentions import Mentions

QUOTE_KEYWORD = "x-quote"

_SAMPLE_ROWS = 300
_SAMPLE_CHARACTERS = 100_000
_SAMPLE_VALUES = 50  # of one row
# Some labels have slips, and some tidy up what they quote. When most do, that is the rule.
_MIN_FOUND = 0.8
_MIN_EXACT = 0.5

_Finding = Literal["exact", "tidied", "absent"]


def find_quoting(schema: Any, rows: list[Example], locale: str | None) -> dict[FieldPath, bool]:
    """Return whether each field that has labels quotes its text."""
    root = Place.of(schema)
    findings = defaultdict[FieldPath, Counter[_Finding]](Counter)
    for row in _sample(rows):
        mentions = Mentions(row.text, locale, kinds=set())
        for place, value in islice(_held_values(root, row.value), _SAMPLE_VALUES):
            findings[place.path][_find(value, place, mentions)] += 1
    return {path: _is_quoting(counts) for path, counts in findings.items()}


def mark_quoting(schema: Any, quoting: Iterable[tuple[FieldPath, bool]]) -> None:
    """Change the schema in place. A mark that its author wrote stays."""
    root = Place.of(schema)
    for path, is_quoting in quoting:
        place = root.at(path)
        if not place.values_of(QUOTE_KEYWORD):
            for subschema in place.own:
                subschema[QUOTE_KEYWORD] = is_quoting


def free_fields(quoting: dict[FieldPath, bool]) -> list[FieldPath]:
    return [path for path, is_quoting in quoting.items() if not is_quoting]


def _sample(rows: list[Example]) -> Iterator[Example]:
    room = _SAMPLE_CHARACTERS
    for row in rows[:: max(len(rows) // _SAMPLE_ROWS, 1)]:
        yield row
        room -= row.size
        if room < 0:
            return


def _held_values(place: Place, value: Any) -> Iterator[tuple[Place, str | float]]:
    """Yield the strings and numbers that would be held to the text, and have no mark yet."""
    if place.values_of(QUOTE_KEYWORD):
        return
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _held_values(place.member(key), member)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _held_values(place.item(index), item)
    elif value not in (None, "", *place.constants) and not isinstance(value, bool):
        yield place, value


def _find(value: str | float, place: Place, mentions: Mentions) -> _Finding:
    if not isinstance(value, str):
        return "exact" if mentions.of_number(str(value)) else "absent"
    if mentions.of_quote(value):
        return "exact"
    if place.values_of("format") or "number" in place.types:  # any spelling is converted
        return "exact" if mentions.of_formatted(value) else "absent"
    return "tidied" if mentions.of_identifier(value) else "absent"


def _is_quoting(counts: Counter[_Finding]) -> bool:
    found = counts["exact"] + counts["tidied"]
    return found >= _MIN_FOUND * counts.total() and counts["exact"] >= _MIN_EXACT * counts.total()
