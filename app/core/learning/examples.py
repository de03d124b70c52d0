"""Finds the labelled rows that are nearest to a text."""

import math
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import msgspec
import numpy as np

from castwell.app.core.learning.places import FieldPath
from castwell.grammars.grounding.words import WORD

MAX_RECORD_BYTES = 20_000
MAX_SHOWN = 8
SHOWN_CHARACTERS = 2400  # of the texts and records together; each costs time to read

_COMPARED_CHARACTERS = 600  # at the start of a text, where it tells its kind and its sender
_GRAM = 4  # characters, so that endings and languages without spaces need no rules
_MANY_ROWS = 20_000  # among which some share whole words, and those are far fewer to index
_WORD = re.compile(r"\w+")
_GAP = "\n...\n"
_SOUGHT_VALUES = 100
_SOUGHT_CHARACTERS = 24  # of a value


class Example(NamedTuple):
    text: str
    value: Any

    @property
    def size(self) -> int:
        return len(self.text) + len(msgspec.json.encode(self.value))


class Examples:
    def __init__(self, rows: list[Example], free_fields: list[FieldPath] | None = None) -> None:
        """Give `free_fields` if many requests will use these rows, as finding them takes time."""
        self.rows = rows
        self.free_fields = free_fields
        size = sum(row.size for row in rows[:MAX_SHOWN])
        self._are_few = len(rows) == 1 or (len(rows) <= MAX_SHOWN and size <= SHOWN_CHARACTERS)
        self._terms = _grams if len(rows) < _MANY_ROWS else _whole_words

    @cached_property
    def _index(self) -> Any:
        import bm25s

        numbers: dict[str, int] = {}  # lists of these are far smaller than lists of strings
        corpus = [
            [numbers.setdefault(term, len(numbers)) for term in self._terms(row.text)]
            for row in self.rows
        ]
        index = bm25s.BM25()
        index.index((corpus, numbers), show_progress=False)
        return index

    def nearest(self, text: str, skips_same_text: bool = False) -> list[int]:
        """Return the numbers of the rows to show, in order. A few are all shown as given.

        The nearest goes last, where a model heeds it most. The others keep the order of the rows,
        so texts that share some mostly share the first, which the prefix cache then has.
        """
        candidates = self._ranked(text)
        if skips_same_text:
            words = words_of(text)
            candidates = (each for each in candidates if words_of(self.rows[each].text) != words)
        chosen: list[int] = []
        room = SHOWN_CHARACTERS
        for number in candidates:
            room -= self.rows[number].size
            if len(chosen) == MAX_SHOWN or (chosen and room < 0):
                break
            chosen.append(number)
        if self._are_few:
            return chosen
        return sorted(chosen[1:]) + chosen[:1]

    def shown(self, numbers: list[int]) -> list[Example]:
        return [_shortened(self.rows[number]) for number in numbers]

    def _ranked(self, text: str) -> Iterator[int]:
        if self._are_few:
            yield from range(len(self.rows))
            return
        scores = self._index.get_scores(self._terms(text))
        for _ in self.rows:  # only the first few are wanted, so nothing is sorted
            best = int(scores.argmax())
            scores[best] = -np.inf
            yield best


def similarity(first: str, second: str) -> float:
    """From 0 to 1."""
    ours = set(_grams(first))
    theirs = set(_grams(second))
    return len(ours & theirs) / math.sqrt(len(ours) * len(theirs))


def words_of(text: str) -> str:
    """Two texts with the same words are copies."""
    return " ".join(_WORD.findall(text.casefold()))


def _whole_words(text: str) -> list[str]:
    return WORD.findall(text[:_COMPARED_CHARACTERS].casefold()) or [""]


def _grams(text: str) -> list[str]:
    padded = f" {words_of(text[:_COMPARED_CHARACTERS])} ".ljust(_GRAM)
    return [padded[start : start + _GRAM] for start in range(len(padded) - _GRAM + 1)]


def _shortened(example: Example) -> Example:
    """A long text is cut down to its start and the passages around its record's values."""
    text = example.text
    if len(text) <= SHOWN_CHARACTERS:
        return example
    places = [(0, 0), *filter(None, islice(_places_of(example.value, text), _SOUGHT_VALUES))]
    margin = max(SHOWN_CHARACTERS - sum(end - start for start, end in places), 0)
    margin //= 2 * len(places)
    passages: list[list[int]] = []
    for start, end in sorted(places):
        if passages and start - margin <= passages[-1][1]:
            passages[-1][1] = max(end + margin, passages[-1][1])
        else:
            passages.append([max(start - margin, 0), end + margin])
    return Example(_GAP.join(text[start:end] for start, end in passages), example.value)


def _places_of(value: Any, text: str) -> Iterator[tuple[int, int] | None]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _places_of(inner, text)
    elif value is not None and not isinstance(value, bool):
        words = _WORD.findall(str(value).removesuffix(".0")[:_SOUGHT_CHARACTERS])
        match = re.search(r"\W{0,3}".join(words), text, re.IGNORECASE)
        yield match and (match.start(), match.start() + len(str(value)))
