"""Shares out a pass's attention between programs.

A few long contexts would leave most of the card idle, so a span's context may be cut into splits,
each with a program of its own. The host decides that for each pass, so one graph serves any.
"""

from typing import NamedTuple

from castwell.models.runners.protocol import PackedRows

MAX_SPLITS = 32
_SPARE_PROGRAMS = 64  # for each KV head, beyond one for each span
_MIN_SPLIT_TOKENS = 128


class Split(NamedTuple):
    first_row: int
    rows: int
    number: int
    siblings: int  # how many its span has, this one included


def split_spans(packed: PackedRows, span_rows: int) -> list[Split]:
    spans = packed.spans(span_rows)
    contexts = [packed.positions[first_row] + rows for first_row, rows in spans]
    split_tokens = max(-(-sum(contexts) // _SPARE_PROGRAMS), _MIN_SPLIT_TOKENS)
    splits = []
    for (first_row, rows), context in zip(spans, contexts, strict=True):
        count = min(-(-context // split_tokens), MAX_SPLITS)
        splits += [Split(first_row, rows, number, count) for number in range(count)]
    return splits


def max_splits(spans: int) -> int:
    return min(spans + _SPARE_PROGRAMS, spans * MAX_SPLITS)


def max_parts(rows: int, span_rows: int) -> int:
    """A part is one row's result from one of several splits.

    Rounding up at most doubles the splits of a span that has several.
    """
    return min(rows * MAX_SPLITS, 2 * _SPARE_PROGRAMS * span_rows)
