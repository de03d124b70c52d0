"""What a job reads, and what it makes of each row."""

import json
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import msgspec


class Row(NamedTuple):
    cells: dict[str, Any]
    prompt: str = ""
    fault: str | None = None  # why the row cannot be used
    file: Path | None = None  # the document that it stands for


class Result(msgspec.Struct, omit_defaults=True):
    """As a line of JSON Lines has it."""

    cells: dict[str, Any] = msgspec.field(name="input")
    value: Any
    status: str  # docs/records.md lists them
    note: str | None
    confidence: dict[str, float] | msgspec.UnsetType | None = msgspec.UNSET
    sources: dict[str, Any] | msgspec.UnsetType | None = msgspec.UNSET
    document: str | None = None  # the text that was read from a file


class Input(Protocol):
    """A table, or a folder of documents."""

    path: Path
    columns: list[str]
    date_columns: dict[str, type[date]]  # those whose cells are ISO texts of this type
    row_count: int
    notice: str  # for the user
    separator: str
    is_csv: bool

    def __iter__(self) -> Iterator[Row]: ...

    def close(self) -> None: ...


def single_confidences(result: Result) -> dict[str, float]:
    """Return those of the values that hold no others, by pointer."""
    confidences = result.confidence or {}
    containers = {pointer.rpartition("/")[0] for pointer in confidences if pointer}
    return {pointer: each for pointer, each in confidences.items() if pointer not in containers}


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
