"""Matches the results that earlier runs stored to the rows that the input has now."""

from collections import defaultdict
from collections.abc import Iterable
from hashlib import blake2b
from typing import NamedTuple

from castwell.app.records.layout import Stored

UNANSWERED = ("failed", "bad")  # the statuses of results that hold no record


class Entry(NamedTuple):
    """Where the journal has a result."""

    start: int
    size: int
    status: str


class Matched(NamedTuple):
    entries: list[Entry | None]  # for each row
    orphans: list[Entry]  # records whose rows are gone


def match(stored: Iterable[Stored], start: int, identities: Iterable[bytes]) -> Matched:
    """`start` is where the first stored result begins."""
    by_row = defaultdict[bytes, list[Entry]](list)
    for identity, status, size in stored:
        by_row[_short(identity)].append(Entry(start, size, status))
        start += size
    for (
        entries
    ) in by_row.values():  # the last is taken first, and a retry's record before a failure
        entries.sort(key=lambda entry: (entry.status != "failed", -entry.start))

    matched: list[Entry | None] = []
    for identity in identities:
        entries = by_row.get(_short(identity), [])
        matched.append(entries.pop() if entries else None)
    left = [entry for entries in by_row.values() for entry in entries]
    return Matched(matched, sorted(entry for entry in left if entry.status not in UNANSWERED))


def _short(identity: bytes) -> bytes:
    return blake2b(identity, digest_size=16).digest()
