"""Compares a record with its label, value by value."""

import re
import unicodedata
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from castwell.grammars.forms.schema.pointers import child_pointer

Verdict = Literal["right", "wrong", "invented", "missed"]

# A decimal point or a sign stays, and so does a mark that ends a name, as in "C#" or "A-".
_IGNORED = re.compile(r"""[\s,;:'"()!?\u2018-\u201f]|\.(?!\d)|(?<!\d)\.|(?<=\w)[-/](?=\w)| - """)
_MAX_PAIRS = 250_000  # of items that differ, which are matched by how much they share


class Comparison(NamedTuple):
    field: str  # as in `address.city` or `items[].name`
    pointer: str | None  # into the record, if it has a value there
    label: Any
    found: Any
    verdict: Verdict

    @property
    def has_null_label(self) -> bool:
        return _is_nothing(self.label)


def compare(label: Any, found: Any, field: str = "", pointer: str | None = "") -> list[Comparison]:
    """A missing key is a null. A list's items are matched in any order."""
    filled = [each for each in (label, found) if not _is_nothing(each)]
    if filled and all(isinstance(each, dict) for each in filled):
        return list(_compare_objects(label or {}, found or {}, field, pointer))
    if filled and all(isinstance(each, list) for each in filled):
        return list(_compare_lists(label or [], found or [], field, pointer))
    return [Comparison(field, pointer, label, found, _verdict(label, found))]


def _is_nothing(value: Any) -> bool:
    return value is None or value in ("", [], {})


def _verdict(label: Any, found: Any) -> Verdict:
    if _is_nothing(label):
        return "right" if _is_nothing(found) else "invented"
    if _is_nothing(found):
        return "missed"
    return "right" if _plain(label) == _plain(found) else "wrong"


def _plain(value: Any) -> Any:
    """Return what is compared of a value. It can be hashed."""
    if isinstance(value, str):
        return _IGNORED.sub("", unicodedata.normalize("NFKC", value).casefold())
    if isinstance(value, dict):
        return frozenset((key, _plain(each)) for key, each in value.items() if each is not None)
    if isinstance(value, list):
        return tuple(map(_plain, value))
    return isinstance(value, bool), value  # or true would equal 1


def _compare_objects(
    label: dict[str, Any], found: dict[str, Any], field: str, pointer: str | None
) -> Iterator[Comparison]:
    for key in found | label:
        inner = child_pointer(pointer, key) if pointer is not None and key in found else None
        name = f"{field}.{key}" if field else key
        yield from compare(label.get(key), found.get(key), name, inner)


def _compare_lists(
    labels: list[Any], items: list[Any], field: str, pointer: str | None
) -> Iterator[Comparison]:
    partners = _partners(labels, items)
    for index, item in enumerate(items):
        label = labels[partners[index]] if index in partners else None
        yield from compare(label, item, f"{field}[]", child_pointer(pointer or "", index))
    for index in sorted(set(range(len(labels))) - set(partners.values())):
        yield from compare(labels[index], None, f"{field}[]", None)


def _partners(labels: list[Any], items: list[Any]) -> dict[int, int]:
    """Give each item the index of its label: an equal one, or else the one most like it."""
    unclaimed: dict[Any, list[int]] = {}
    for index, label in enumerate(labels):
        unclaimed.setdefault(_plain(label), []).append(index)
    partners = {}
    for index, item in enumerate(items):
        if unclaimed.get(_plain(item)):
            partners[index] = unclaimed[_plain(item)].pop()

    free_labels = {index for indexes in unclaimed.values() for index in indexes}
    free_items = [index for index in range(len(items)) if index not in partners]
    pairs = list(zip(free_items, sorted(free_labels), strict=False))
    if len(free_items) * len(free_labels) <= _MAX_PAIRS:
        pairs = [(item, label) for item in free_items for label in sorted(free_labels)]
        pairs.sort(key=lambda pair: -_shared_values(labels[pair[1]], items[pair[0]]))
    for item, label in pairs:
        if item not in partners and label in free_labels:
            partners[item] = label
            free_labels.remove(label)
    return partners


def _shared_values(label: Any, item: Any) -> int:
    return sum(each.verdict == "right" for each in compare(label, item))
