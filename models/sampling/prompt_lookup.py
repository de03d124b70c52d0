"""Prompt lookup: finds the end of the text earlier on, and proposes what followed there."""

from collections.abc import Hashable
from typing import NamedTuple

from castwell.grammars.cursor import Cursor
from castwell.grammars.vocabulary import Vocabulary
from castwell.models.chat.prompt import SPECIAL_TOKEN_BYTE

_MATCH_LENGTHS = (4, 8, 16, 32)
_COPIED_BYTES = 20


def _character_class(byte: int) -> int:
    character = chr(byte)
    if byte >= 0x80 or character.islower():
        return ord("a")
    if character.isupper():
        return ord("A")
    if character.isdigit():
        return ord("0")
    return byte if character in ' \n\0".,' else ord("-")


_CHARACTER_CLASSES = bytes(map(_character_class, range(256)))


class Match(NamedTuple):
    token: int | None  # the one that followed
    strength: int  # grows with the length of the match
    surroundings: Hashable = None  # in a value: the classes of its first and of the next bytes


NO_MATCH = Match(None, 0)


def look_up(context: bytearray, cursor: Cursor, vocabulary: Vocabulary) -> Match:
    """`context` is the prompt and the output so far, which has led to `cursor`."""
    value_bytes = cursor.value_bytes
    if value_bytes:
        following = cursor.continuation or _after_value(context, value_bytes)
        if following is not None:
            around = bytes([context[-value_bytes]]) + following[:2]
            strength = min(value_bytes // 3, 2)
            token = _first_token(following, vocabulary)
            return Match(token, strength, around.translate(_CHARACTER_CLASSES))

    # In prose the shortest match tells too little to be worth its time.
    lengths = _MATCH_LENGTHS[1:] if cursor.allows_many_tokens else _MATCH_LENGTHS
    matched = 0
    match_end = 0
    for length in lengths:
        start = _find_earlier(context, context[-length:])
        if start < 0:
            break
        matched = length
        match_end = start + length
    if not matched:
        return NO_MATCH
    return Match(_first_token(_bytes_from(context, match_end), vocabulary), matched)


def _after_value(context: bytearray, value_bytes: int) -> bytes | None:
    """Find the open value earlier on. A whole word is likelier than part of one."""
    value = context[-min(value_bytes, _MATCH_LENGTHS[-1]) :]
    for wanted in (b" " + value, value):
        start = _find_earlier(context, wanted)
        if start >= 0:
            return _bytes_from(context, start + len(wanted))
    return None


def _find_earlier(context: bytearray, suffix: bytes | bytearray) -> int:
    return context.rfind(suffix, 0, len(context) - 1)


def _bytes_from(context: bytearray, start: int) -> bytes:
    return bytes(context[start : start + _COPIED_BYTES])


def _first_token(following: bytes, vocabulary: Vocabulary) -> int | None:
    tokens = vocabulary.encode(following.partition(SPECIAL_TOKEN_BYTE)[0])
    return tokens[0] if tokens else None
