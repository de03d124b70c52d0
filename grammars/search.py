"""Finds texts that pass every check, where a cursor's cheapest ending does not."""

import heapq
from collections.abc import Iterator
from itertools import count
from string import ascii_letters, digits, punctuation

from castwell.grammars.cursor import Cursor

# Structure comes first: in free text only the first few bytes that fit are tried.
_BYTES = [
    bytes((byte,))
    for byte in dict.fromkeys(f'",]}}a0 {ascii_letters}{digits}{punctuation}\n\t'.encode())
]
_BYTES += [bytes((byte,)) for byte in range(0x80, 0xF5)]
_FREE_TEXT_BRANCHES = 12
_DETOUR_COST = 4
_FIRST_PIECE = 32


class Fuel:
    """Bounds a search by the bytes that it feeds to cursors, so that its result does not depend on the clock."""

    def __init__(self, left: int) -> None:
        self.left = left


def _completes(cursor: Cursor, ending: bytes) -> bool:
    """Read the cursor's ending, but only until the rest is certain."""
    done, size = 0, _FIRST_PIECE
    while not (cursor.certain and (not done or cursor.ending() == ending[done:])):
        if done >= len(ending) or (following := cursor.advance(ending[done : done + size])) is None:
            return done >= len(ending) and cursor.is_accepting
        cursor, done, size = following, done + size, 2 * size
    return True


def endings(cursor: Cursor, fuel: Fuel) -> Iterator[bytes]:
    """Yield different texts that complete `cursor`, cheap ones first.

    Each candidate is an earlier one up to some byte, then another byte, then the cheapest ending from there.
    Those that came closest to passing are varied first, from the point of failure backwards.
    """
    cheapest = cursor.ending()
    tried = set()
    if cheapest is not None and _completes(cursor, cheapest):
        tried.add(cheapest)
        yield cheapest
    order = count()
    # (rank, tie-break, detours, text, where the text's own part starts, the cursors along that part)
    heap: list[tuple[int, int, int, bytes, int, list[Cursor]]] = []

    def examine(start: Cursor, before: bytes, detours: int) -> Iterator[bytes]:
        ending = start.ending()
        text = before + (ending or b"")
        trail = [start]
        for index in range(len(before), len(text)):
            if (following := trail[-1].advance(text[index : index + 1])) is None:
                break
            trail.append(following)
        fuel.left -= len(trail)
        unread = len(text) - len(before) - len(trail) + 1
        heapq.heappush(
            heap, (unread + detours * _DETOUR_COST, next(order), detours, text, len(before), trail)
        )
        if not unread and trail[-1].is_accepting and text not in tried:
            tried.add(text)
            yield text

    yield from examine(cursor, b"", 0)
    while heap and fuel.left > 0:
        rank, _, detours, text, start, trail = heapq.heappop(heap)
        fork = trail.pop()
        position = start + len(trail)
        if trail:
            heapq.heappush(heap, (rank + 1, next(order), detours, text, start, trail))
        found: list[bytes] = []
        branches = _FREE_TEXT_BRANCHES if fork.allows_many_tokens else len(_BYTES)
        for byte in _BYTES:
            fuel.left -= 1
            if byte != text[position : position + 1] and (branch := fork.advance(byte)):
                found += examine(branch, text[:position] + byte, detours + 1)
                if not (branches := branches - 1) or fuel.left <= 0:
                    break
        yield from sorted(found, key=len)
