"""Writes JSON Pointers."""

from collections.abc import Iterable


def child_pointer(parent: str, step: str | int) -> str:
    escaped = str(step).replace("~", "~0").replace("/", "~1")
    return f"{parent}/{escaped}"


def pointer_to(path: Iterable[str | int]) -> str:
    return "".join(child_pointer("", step) for step in path)
