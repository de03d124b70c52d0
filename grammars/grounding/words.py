"""Compares words loosely, so that `paid_late` is found in "Paid later"."""

from functools import lru_cache
from os.path import commonprefix

import regex

# Letter case and digits part words too, as in `dueDate` and RM10. A script without case may have
# no spaces, so each of its letters counts as a word.
WORD = regex.compile(
    r"\p{Lu}*[\p{Ll}\p{M}]+|\p{Lu}[\p{Lu}\p{M}]*|\p{N}+(?:[.,]\p{N}+)*|\p{L}\p{M}*"
)

STEM_LETTERS = 3  # words that are alike share at least so many, or are equal

_ENDING = regex.compile(r"(?<=\p{L}{3})(?:e?ly|ing|e[dsr]?|re|(?<!s)s)$")
_LONG_STEM = 5
_LONGEST_ENDING = 4
_FILLERS = frozenset(
    "a an and any are as at be by for from has have how if in into is it its no not of on or s "  # noqa: SIM905
    "such than that the this to was what when where which who whose with".split()
)


def stems(text: str) -> list[str]:
    return [stem(word) for word in WORD.findall(text)]


def telling_stems(text: str) -> list[str]:
    """Leave out the words that any English text has."""
    words = [word for word in WORD.findall(text) if word.casefold() not in _FILLERS]
    return list(dict.fromkeys(map(stem, words)))


@lru_cache(maxsize=1 << 14)
def stem(word: str) -> str:
    return _ENDING.sub("", word.casefold())


def are_alike(first: str, second: str) -> bool:
    """The endings that `stem` knows are English, so two long stems may also differ at the end."""
    if first == second:
        return True
    shared = len(commonprefix([first, second]))
    if shared < max(_LONG_STEM, min(len(first), len(second)) - 1) or first[0].isdigit():
        return False
    return max(len(first), len(second)) - shared <= _LONGEST_ENDING
