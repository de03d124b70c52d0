"""Whether a conversation states the values of a call. It decides calls that the model doubts."""

import re
from collections.abc import Iterator
from typing import Any

from castwell.app.core.labels import in_plain_words

_WORD = re.compile(r"\d(?:[\d.,]*\d)?|[^\W\d_]+")
_NUMBER_NAMES = "zero one two three four five six seven eight nine ten eleven twelve"
_ABBREVIATION = re.compile(r"\b[A-Z]{2,4}\b")
_STEM_LETTERS = 4
_MARKS = str.maketrans("", "", ".,")


class Evidence:
    def __init__(self, text: str) -> None:
        self._words = _words(text)
        self._abbreviations = {  # NYC states New York too
            word[:length].casefold() for word in _ABBREVIATION.findall(text) for length in (2, 3, 4)
        }
        for number, name in enumerate(_NUMBER_NAMES.split()):
            if name in self._words:
                self._words |= _words(str(number))

    def mentions(self, name: str) -> bool:
        """Whether a word of a tool's name occurs, such as "files" of `list_files`."""
        stems = {word[:_STEM_LETTERS] for word in self._words}
        words = _words(in_plain_words([name])[0])
        return any(word[:_STEM_LETTERS] in stems for word in words if len(word) >= _STEM_LETTERS)

    def supports(self, arguments: Any, required: list[str], earlier: list[Any]) -> bool:
        """Most required values must be stated, and a further call must bring a new stated one."""
        needed = list(_values([arguments.get(key) for key in required]))
        if needed and 2 * sum(map(self._states, needed)) <= len(needed):
            return False
        if not earlier:
            return bool(needed) or any(map(self._states, _values(arguments)))
        used = set(_values(earlier))
        return any(self._states(value) for value in _values(arguments) if value not in used)

    def _states(self, value: str) -> bool:
        words = _words(value)
        initials = "".join(word[0] for word in value.casefold().split())
        is_abbreviated = len(initials) > 1 and initials in self._abbreviations
        return is_abbreviated or 2 * len(words & self._words) > len(words)


def has_values(arguments: Any) -> bool:
    return any(_values(arguments))


def _values(value: Any) -> Iterator[str]:
    """Yield the strings and numbers. A text seldom spells out a boolean or a null."""
    if isinstance(value, dict):
        yield from _values(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _values(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)


def _words(text: str) -> set[str]:
    """A number counts by its significant digits, so that 7% states 0.07 and $5,000 states 5000."""
    return {word.translate(_MARKS).strip("0") for word in _WORD.findall(text.casefold())}
