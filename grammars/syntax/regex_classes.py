"""Which characters the regex dialects take a class such as `\\w`, or a letter in any case, to mean.

Each set is found by running that dialect's own engine over all characters, once.
"""

import re
from collections.abc import Iterable
from functools import cache, lru_cache

import numpy as np
import regex

from castwell.grammars.automata import chars

# What each class matches in every dialect, in at least one, and in Python's `re`.
_IN_EVERY_DIALECT = {"DIGIT": r"[0-9]", "WORD": r"[0-9A-Za-z_]", "SPACE": r"[ \t-\r]"}
_IN_SOME_DIALECT = {"DIGIT": r"\d", "WORD": r"[\w\p{N}]", "SPACE": r"[\s\x1c-\x1f\ufeff]"}
PYTHON_ESCAPES = {"DIGIT": r"\d", "WORD": r"\w", "SPACE": r"\s"}

_ASCII_CHARACTERS = "".join(map(chr, range(chars.MAX_ASCII + 1)))


def spell_members(ranges: chars.Ranges) -> str:
    """Return what to write between a set's brackets."""
    return "".join(rf"\U{low:08x}-\U{high:08x}" for low, high in ranges)


@lru_cache(maxsize=256)
def matching(character_class: str, ascii_only: bool = False) -> chars.Ranges:
    """Return the characters that a class matches in the `regex` package."""
    alphabet = _ASCII_CHARACTERS if ascii_only else _all_characters()
    return _as_ranges(regex.finditer(f"{character_class}+", alphabet))


def class_in_every_dialect(name: str) -> chars.Ranges:
    return matching(_IN_EVERY_DIALECT[name], ascii_only=True)


def class_in_some_dialect(name: str) -> chars.Ranges:
    return matching(_IN_SOME_DIALECT[name])


@cache
def class_in_python(name: str, flags: int) -> chars.Ranges:
    return _as_ranges(re.finditer(f"{PYTHON_ESCAPES[name]}+", _all_characters(), flags))


@lru_cache(maxsize=1024)
def in_any_case(ranges: chars.Ranges, in_every_dialect: bool, ascii_only: bool) -> chars.Ranges:
    """Add the characters that match when case is ignored, in every dialect or else in some."""
    flags = "(?ia)" if ascii_only else "(?i)"
    pattern = f"{flags}[{spell_members(ranges)}]"
    in_re = set(re.findall(pattern, _cased_characters()))
    in_regex = set(regex.findall(pattern, _cased_characters()))
    if in_every_dialect:
        # Such twins as the Kelvin sign for "k" are not what anyone means by ignoring case.
        twins = {twin for twin in in_re & in_regex if twin.swapcase().swapcase() == twin}
    else:
        twins = in_re | in_regex
    return chars.union(ranges + chars.of(twins))


@lru_cache(maxsize=1024)
def cased_matches_in_python(character_class: str, flags: int) -> chars.Ranges:
    """Return the characters that have a case and that `re` matches with a class."""
    return chars.of(re.findall(character_class, _cased_characters(), flags))


@lru_cache(maxsize=1024)
def without_cased(ranges: chars.Ranges) -> chars.Ranges:
    return chars.intersect(ranges, _uncased())


def _as_ranges(runs: Iterable[re.Match[str] | regex.Match[str]]) -> chars.Ranges:
    """In a text of all characters in order, an offset is a code point."""
    return tuple((run.start(), run.end() - 1) for run in runs)


@cache
def _all_characters() -> str:
    code_points = np.arange(chars.MAX_CODE_POINT + 1, dtype="<u4")
    return code_points.tobytes().decode("utf-32-le", "surrogatepass")


@cache
def _cased_characters() -> str:
    return "".join(regex.findall(r"\p{Changes_When_Casemapped}", _all_characters()))


@cache
def _uncased() -> chars.Ranges:
    return chars.invert(chars.of(_cased_characters()))
