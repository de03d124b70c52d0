"""A pass's rows on the device. They travel as one array of integers, so as to take one copy."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from castwell.models.runners.protocol import PackedRows, pages_for

SPAN_FIELDS = 4  # a first row, a row count, that row's position and where its page table starts
_ROW_FIELDS = 4


class Batch(NamedTuple):
    """Rows past the real ones write to a spare page, and spans past the real ones are empty."""

    tokens: torch.Tensor
    positions: torch.Tensor
    slots: torch.Tensor
    adapters: torch.Tensor
    spans: torch.Tensor
    page_tables: torch.Tensor


class BatchLayout(NamedTuple):
    """Where a batch's fields lie in that array. Each is padded to this many rows or spans."""

    rows: int
    spans: int

    def max_size(self, context: int) -> int:
        """Each span may be a sequence of its own, with a page table."""
        return self.rows * _ROW_FIELDS + self.spans * (SPAN_FIELDS + pages_for(context))

    def encode(self, packed: PackedRows, span_rows: int, spare_slot: int) -> NDArray[np.int32]:
        spans: list[int] = []
        for first_row, rows in packed.spans(span_rows):
            spans += first_row, rows, packed.positions[first_row], packed.table_starts[first_row]
        numbers = [
            *_padded(packed.tokens, self.rows, 0),
            *_padded(packed.positions, self.rows, 0),
            *_padded(packed.slots(), self.rows, spare_slot),
            *_padded(packed.adapters, self.rows, 0),
            *_padded(spans, self.spans * SPAN_FIELDS, 0),
            *packed.page_tables,
        ]
        return np.array(numbers, np.int32)

    def view(self, numbers: torch.Tensor) -> Batch:
        sizes = [self.rows] * _ROW_FIELDS + [self.spans * SPAN_FIELDS]
        return Batch(*numbers.split_with_sizes([*sizes, len(numbers) - sum(sizes)]))


def _padded(numbers: list[int], size: int, filler: int) -> list[int]:
    return numbers + [filler] * (size - len(numbers))
