"""Merges the records of a document's parts: lists are joined, and the best single value wins."""

from collections import defaultdict

from castwell.app.core.extraction.sources import strength
from castwell.app.core.extraction.values import Value
from castwell.models.protocol import Support

_RANKS: dict[Support, int] = {"unsupported": 0, "absent": 1, "inferred": 2, "free": 2, "stated": 3}
# Most parts lack a given value, and in some of those a small model quotes something else.
_MIN_STRENGTH = 0.2
_MIN_ITEM_STRENGTH = 0.1


def merge(values: list[Value]) -> Value:
    """The values are those of one field, in the order of their parts."""
    if len(values) == 1:
        return values[0]
    best = max(values, key=_merit)
    if not best.is_container:
        if best.evidence.support != "stated":  # a part that was cut short might have stated it
            best.is_closed = any(value.is_closed for value in values)
        return best
    alike = [value for value in values if type(value.content) is type(best.content)]
    content: object
    if isinstance(best.content, dict):
        content = _merge_members([value for value in alike if _is_same_branch(value, best)])
    elif best.evidence.is_tuple:
        return best
    else:
        content = _join_items(alike)
    merged = Value(content, best.evidence, any(value.is_closed for value in alike))
    _cut_to_size(merged)
    return merged


def _merit(value: Value) -> tuple[int, float]:
    if _is_stray(value, _MIN_STRENGTH) and value.evidence.is_nullable:
        return _RANKS["unsupported"], strength(value)
    return _RANKS[value.evidence.support], strength(value)


def _is_stray(value: Value, min_strength: float) -> bool:
    return value.evidence.is_quote and strength(value) < min_strength


def _has_sound_item(items: Value) -> bool:
    return not all(_is_stray(item, _MIN_ITEM_STRENGTH) for item in items.content)


def _is_same_branch(first: Value, second: Value) -> bool:
    """Two branches of a union have different keys, and differ in a constant too."""
    if first.content.keys() == second.content.keys():
        return True
    for key in first.content.keys() & second.content.keys():
        one = first.content[key]
        is_constant = one.evidence.support != "stated" and not one.is_container
        if is_constant and one.content != second.content[key].content:
            return False
    return True


def _merge_members(objects: list[Value]) -> dict[str, Value]:
    by_key = defaultdict[str, list[Value]](list)
    for value in objects:
        for key, member in value.content.items():
            by_key[key].append(member)
    return {key: merge(members) for key, members in by_key.items()}


def _join_items(lists: list[Value]) -> list[Value]:
    """Only an item of another part is a duplicate. One part may really have two that are equal."""
    items: list[Value] = []
    seen: set[str] = set()
    supported = [each for each in lists if each.evidence.support != "unsupported"] or lists[:1]
    sound = list(filter(_has_sound_item, supported))
    for value in sound or [max(supported, key=lambda each: len(each.content))]:
        identities = list(map(_identity, value.content))
        pairs = zip(value.content, identities, strict=True)
        items += [item for item, identity in pairs if identity not in seen]
        seen.update(identities)
    return items


def _identity(item: Value) -> str:
    """Letter case, and a quote's last full stop, make no difference."""
    return item.json().casefold().replace('."', '"')


def _cut_to_size(merged: Value) -> None:
    """A list that has grown too long keeps its surest items, and is reported as cut short."""
    max_items = merged.evidence.max_items
    if max_items is not None and len(merged.content) > max_items:
        kept = set(sorted(merged.content, key=_merit, reverse=True)[:max_items])
        merged.content = [item for item in merged.content if item in kept]
        merged.is_closed = True
