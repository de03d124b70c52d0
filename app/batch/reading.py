"""Reads the input's rows, and fills the prompt from each."""

import csv
import json
import string
import unicodedata
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import click
import msgspec

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50  # rows from the top


class Row(NamedTuple):
    cells: dict[str, Any]
    prompt: str = ""
    fault: str | None = None


def is_json_lines(path: Path) -> bool:
    return path.suffix.lower() in (".jsonl", ".ndjson", ".json")


def _plain(name: str) -> str:
    return " ".join(name.replace("_", " ").split()).casefold()


class Table:
    """Making one reads the whole file once, so that a fault in it shows before any work is done."""

    def __init__(self, path: Path, prompt: str) -> None:
        self._path, self.separator = path, ","
        try:
            self._pieces = [(text, name) for text, name, _, _ in string.Formatter().parse(prompt)]
        except ValueError as error:
            raise click.BadParameter(str(error), param_hint="--prompt") from None
        self._needed = [name for _, name in self._pieces if name is not None]
        if not self._needed:
            raise click.BadParameter("it names no {column}", param_hint="--prompt")
        csv.field_size_limit(1 << 30)
        columns: dict[str, None] = {}
        self.count = 0
        try:
            self._header = None if is_json_lines(path) else self._find_header()
            for row in self:
                columns |= dict.fromkeys(row.cells)
                self.count += 1
        except UnicodeDecodeError:
            raise click.ClickException(f'{path} is not in UTF-8; save it as "CSV UTF-8"') from None
        self.columns = list(columns)

    def _find_header(self) -> tuple[int, list[str]]:
        """The header is the widest of the first rows that have the prompt's columns, under any separator."""
        needed, found = set(map(_plain, self._needed)), []
        for separator in _SEPARATORS:
            with self._path.open(encoding="utf-8-sig", newline="") as file:
                rows = enumerate(islice(csv.reader(file, delimiter=separator, skipinitialspace=True), _HEADER_WITHIN))
                found += [(separator, at, cells) for at, cells in rows if needed <= set(map(_plain, cells))][:1]
        if not found:
            raise click.ClickException(f"{self._path} has no header with the columns {', '.join(self._needed)}")
        self.separator, position, cells = max(found, key=lambda header: len(header[2]))
        names = [cell.strip() or f"column {number}" for number, cell in enumerate(cells, 1)]
        for name in names:
            if names.count(name) > 1 or (_plain(name) in needed and list(map(_plain, names)).count(_plain(name)) > 1):
                raise click.ClickException(f"{self._path} has two columns named {name}")
        return position, names

    def __iter__(self) -> Iterator[Row]:
        with self._path.open(encoding="utf-8-sig", newline="") as file:
            if self._header is None:
                yield from (self._json_row(line) for line in file if line.strip())
                return
            position, names = self._header
            reader = csv.reader(file, delimiter=self.separator, skipinitialspace=True, strict=True)
            try:
                for cells in islice(reader, position + 1, None):
                    if any(extra := [cell for cell in cells[len(names) :] if cell.strip()]):
                        kept = dict(zip(names, cells, strict=False)) | {"extra cells": self.separator.join(extra)}
                        yield Row(kept, fault=f"line {reader.line_num} has more cells than the header")
                    elif any(map(str.strip, cells)):
                        yield self._filled(dict(zip(names, cells + [""] * len(names), strict=False)))
            except csv.Error as error:
                raise click.ClickException(
                    f"{self._path}, line {reader.line_num}: a quote is not closed ({error})"
                ) from None

    def _json_row(self, line: str) -> Row:
        try:
            return self._filled(msgspec.json.decode(line, type=dict[str, Any]))
        except (msgspec.DecodeError, RecursionError) as error:
            return Row({"line": line.strip()}, fault=f"not a JSON object: {error}")

    def _filled(self, cells: dict[str, Any]) -> Row:
        by_name, values = {_plain(name): value for name, value in cells.items()}, {}
        for name in self._needed:
            if name not in cells and _plain(name) not in by_name:
                return Row(cells, fault=f"it has no `{name}`")
            value = cells.get(name, by_name[_plain(name)])
            text = value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
            values[name] = unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace("\xa0", " ").strip()
        if not any(values.values()):  # the model would make a record up
            return Row(cells, fault=f"`{self._needed[0]}` is empty")
        return Row(cells, "".join(text + ("" if name is None else values[name]) for text, name in self._pieces))
