"""Finds texts that pass every check, where a cursor's cheapest ending does not.

A cursor's ending has the right syntax, but may fail a check that is made only when a value closes.
In an array of unique integers, `0, 0]` is refused at the bracket. So the search varies it: each new
candidate is an earlier one up to some byte, then another byte (a *detour*), then the cheapest
ending from there. The candidates that came closest to passing are varied first, from the point of
failure backwards.
"""

import heapq
from collections.abc import Iterator
from itertools import count
from string import ascii_letters, digits, punctuation

from castwell.grammars.cursor import Cursor

# Structure comes first, because in free text only the first few bytes that fit are tried.
_ASCII_BYTES = dict.fromkeys(f'",]}}a0 {ascii_letters}{digits}{punctuation}\n\t'.encode())
_OTHER_UTF8_BYTES = range(0x80, 0xF5)
_DETOUR_BYTES = [bytes((byte,)) for byte in (*_ASCII_BYTES, *_OTHER_UTF8_BYTES)]
_MAX_FREE_TEXT_DETOURS = 12
_DETOUR_COST = 4  # in a candidate's rank, where each byte that was not accepted counts 1
_FIRST_CHUNK_BYTES = 32


class Fuel:
    """Bounds a search by the bytes fed to cursors, so that the clock has no say in its result."""

    def __init__(self, left: int) -> None:
        self.left = left


def endings(cursor: Cursor, fuel: Fuel) -> Iterator[bytes]:
    """Yield different texts that complete `cursor`, cheap ones first."""
    found = set()
    cheapest = cursor.ending()
    if cheapest is not None and _completes(cursor, cheapest):
        found.add(cheapest)
        yield cheapest
    yield from _Search(fuel, found).run(cursor)


def _completes(cursor: Cursor, ending: bytes) -> bool:
    """Whether the cursor's own ending passes. It is read only until the rest is certain."""
    if cursor.is_certain:
        return True
    offset = 0
    chunk_size = _FIRST_CHUNK_BYTES
    while offset < len(ending):
        following = cursor.advance(ending[offset : offset + chunk_size])
        if following is None:
            return False
        cursor = following
        offset += chunk_size
        chunk_size *= 2
        if cursor.is_certain and cursor.ending() == ending[offset:]:
            return True
    return cursor.is_accepting


# A text, its number of detours, the offset after the last detour, and the cursor at each offset
# from there on that has yet to be varied. It is a plain tuple because a search makes thousands.
_Candidate = tuple[bytes, int, int, list[Cursor]]


class _Search:
    def __init__(self, fuel: Fuel, found: set[bytes]) -> None:
        self._fuel = fuel
        self._found = found
        self._heap: list[tuple[int, int, _Candidate]] = []  # by rank, and then by arrival
        self._arrivals = count()

    def run(self, cursor: Cursor) -> Iterator[bytes]:
        text = self._try_ending(cursor, b"", detours=0)
        if text is not None:
            yield text
        while self._heap and self._fuel.left > 0:
            rank, _, candidate = heapq.heappop(self._heap)
            text, detours, start, trail = candidate
            fork = trail.pop()
            if trail:
                heapq.heappush(self._heap, (rank + 1, next(self._arrivals), candidate))
            passing = self._try_detours(fork, text, start + len(trail), detours + 1)
            yield from sorted(passing, key=len)

    def _try_detours(self, fork: Cursor, text: bytes, offset: int, detours: int) -> list[bytes]:
        """Try other bytes at `offset`, where the cursor is `fork`. Return new texts that pass."""
        fuel = self._fuel
        prefix = text[:offset]
        original_byte = text[offset : offset + 1]
        options = fork.detours() or _DETOUR_BYTES
        detours_left = _MAX_FREE_TEXT_DETOURS if fork.allows_many_tokens else len(options)
        passing = []
        for detour in options:
            fuel.left -= 1
            if detour == original_byte:
                continue
            branch = fork.advance(detour)
            if branch is None:
                continue
            varied = self._try_ending(branch, prefix + detour, detours)
            if varied is not None:
                passing.append(varied)
            detours_left -= 1
            if not detours_left or fuel.left <= 0:
                break
        return passing

    def _try_ending(self, cursor: Cursor, prefix: bytes, detours: int) -> bytes | None:
        """Queue `prefix` and the cursor's ending as a candidate. Return it if new and passing."""
        ending = cursor.ending() or b""
        trail = [cursor]
        for offset in range(len(ending)):
            following = trail[-1].advance(ending[offset : offset + 1])
            if following is None:
                break
            trail.append(following)
        self._fuel.left -= len(trail)

        text = prefix + ending
        unread = len(ending) - (len(trail) - 1)
        rank = unread + detours * _DETOUR_COST
        candidate = (text, detours, len(prefix), trail)
        heapq.heappush(self._heap, (rank, next(self._arrivals), candidate))
        if unread or not trail[-1].is_accepting or text in self._found:
            return None
        self._found.add(text)
        return text
