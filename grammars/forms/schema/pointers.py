"""Writes JSON Pointers."""

from collections.abc import Iterable
from typing import Any

from castwell.grammars import limits
from castwell.grammars.constraint import TooComplexError
from castwell.grammars.forms.schema.dialects import Schema


def child_pointer(parent: str, step: str | int) -> str:
    escaped = str(step).replace("~", "~0").replace("/", "~1")
    return f"{parent}/{escaped}"


def pointer_to(path: Iterable[str | int]) -> str:
    return "".join(child_pointer("", step) for step in path)


def find_pointers(root: Schema | bool) -> dict[int, str]:
    """Return the JSON Pointer of each array and object, by its `id`."""
    if isinstance(root, bool):
        return {}
    pointers = {}
    pending: list[tuple[Schema | list[Any], str, int]] = [(root, "", 0)]
    while pending:
        value, pointer, depth = pending.pop()
        if depth > limits.NESTING:
            raise TooComplexError(f"the schema is nested more than {limits.NESTING} deep")
        pointers[id(value)] = pointer
        children = value.items() if isinstance(value, dict) else enumerate(value)
        for step, child in children:
            if isinstance(child, (dict, list)):
                pending.append((child, child_pointer(pointer, step), depth + 1))
    return pointers
