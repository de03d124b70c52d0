"""Gives each request of a job the labelled rows that are nearest to its text."""

from copy import deepcopy
from functools import lru_cache, partial
from typing import Any

import click
import msgspec

from castwell.app.core.learning.examples import MAX_RECORD_BYTES, Example, Examples
from castwell.app.core.learning.quoting import find_quoting, mark_quoting

GROUPED_ROWS = 512  # so many are put in the order of their examples at a time


class JobExamples:
    def __init__(
        self, rows: list[Example], schema: Any, locale: str | None, skips_same_text: bool
    ) -> None:
        rows = [row for row in rows if len(msgspec.json.encode(row.value)) <= MAX_RECORD_BYTES]
        if not rows:
            message = f"every record has more than {MAX_RECORD_BYTES:,} bytes"
            raise click.BadParameter(message, param_hint="--examples")
        self._examples = Examples(rows)
        nearest = partial(self._examples.nearest, skips_same_text=skips_same_text)
        self.nearest = lru_cache(4 * GROUPED_ROWS)(nearest)
        # The server sees only a few rows at a time, from which it could not tell this as well.
        self._schema = deepcopy(schema)
        mark_quoting(self._schema, find_quoting(schema, rows, locale).items())

    def for_text(self, text: str) -> dict[str, Any]:
        shown = self._examples.shown(self.nearest(text))
        return {"schema": self._schema, "examples": [each._asdict() for each in shown]}
