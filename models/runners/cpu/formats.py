"""How each weight format is stored in panels (see `tile`), and how a tile is multiplied by it.

A format is a NamedTuple with the methods of `FloatWeights`, and a field `panels`.
"""

from typing import Any, NamedTuple

import numpy as np
import torch

from castwell.models.jit import inlined, method
from castwell.models.runners.cpu.buffers import Workspace
from castwell.models.runners.cpu.features import HAS_INT8, HAS_VNNI, LANES
from castwell.models.runners.cpu.simd import (
    Array,
    filled,
    load,
    maximum,
    reduce_max,
    reduce_sum,
    store,
)
from castwell.models.runners.cpu.thread_pool import Thread, barrier
from castwell.models.runners.cpu.tile import PANEL, Block, Prefetch, multiply_tile
from castwell.models.runners.linear import WeightFormat

NUMPY_TYPES = {torch.float32: np.float32, torch.bfloat16: np.uint16}

_MAX_INT8 = 127  # on both sides, as -128 has no negation
_ZERO_POINT = 128 if HAS_VNNI else 0  # added to each weight, as VNNI wants one side unsigned


class Tile(NamedTuple):
    """A few rows of a linear layer's input, and one panel of its weights."""

    first_row: int
    rows: int
    first_column: int
    depth: int  # the number of inputs
    panel_start: int  # in `panels`
    ahead: Prefetch


class FloatWeights(NamedTuple):
    panels: Array  # float32 or bfloat16

    @staticmethod
    def words_per_output(depth: int, float_type: torch.dtype) -> int:
        return depth * float_type.itemsize // 4

    @staticmethod
    def to_words(weight: torch.Tensor, float_type: torch.dtype) -> torch.Tensor:
        """Return a row of 32-bit words for each output."""
        return weight.to(float_type).view(torch.int32)

    @staticmethod
    def from_words(words: Array, float_type: torch.dtype) -> FloatWeights:
        """Take those words back, once they have been laid out in panels."""
        return FloatWeights(words.view(NUMPY_TYPES[float_type]))

    @method
    def prepare_input(
        self, thread: Thread, source: Array, depth: int, workspace: Workspace
    ) -> None:
        """All threads call this before their first tile."""

    @method
    def multiply(
        self,
        thread: Thread,
        tile: Tile,
        source: Array,
        out: Block,
        accumulate: bool,
        workspace: Workspace,
    ) -> None:
        left = Block(source, tile.first_row * source.shape[1], source.shape[1])
        panel = Block(self.panels, tile.panel_start, PANEL)
        multiply_tile(left, panel, out, tile.rows, tile.depth, accumulate, tile.ahead)


class Int8Weights(NamedTuple):
    """Each panel ends with a float32 scale for each column. Inputs get a scale for each row."""

    panels: Array
    as_floats: Array  # the same memory, for the scales

    @staticmethod
    def words_per_output(depth: int, float_type: torch.dtype) -> int:
        return depth // 4 + 1

    @staticmethod
    def to_words(weight: Any, float_type: torch.dtype) -> torch.Tensor:
        stored = weight.qdata.int().clamp(min=-_MAX_INT8) + _ZERO_POINT
        words = stored.to(torch.uint8).view(torch.int32)
        scales = weight.scale.float().view(torch.int32)
        return torch.cat([words, scales], dim=1)

    @staticmethod
    def from_words(words: Array, float_type: torch.dtype) -> Int8Weights:
        return Int8Weights(words.view(np.uint8), words.view(np.float32))

    @method
    def prepare_input(
        self, thread: Thread, source: Array, depth: int, workspace: Workspace
    ) -> None:
        for row in thread.part_of(len(source)):
            _quantize_row(source[row], row, depth, workspace)
        barrier(thread)

    @method
    def multiply(
        self,
        thread: Thread,
        tile: Tile,
        source: Array,
        out: Block,
        accumulate: bool,
        workspace: Workspace,
    ) -> None:
        depth = tile.depth
        left = Block(workspace.quantized, tile.first_row * depth, depth)
        panel = Block(self.panels, tile.panel_start, PANEL)
        products = workspace.scratch[thread.rank]
        multiply_tile(left, panel, Block(products, 0, PANEL), tile.rows, depth, False, tile.ahead)

        scales_start = (tile.panel_start + depth * PANEL) // 4
        for row in range(tile.rows):
            row_scale = workspace.row_scales[tile.first_row + row]
            excess = workspace.row_sums[tile.first_row + row] * _ZERO_POINT
            for column in range(0, PANEL, LANES):
                scale = load(self.as_floats, scales_start + column) * row_scale
                result = (load(products, row * PANEL + column) - excess) * scale
                cell = out.start + row * out.stride + column
                if accumulate:
                    result = result + load(out.array, cell)
                store(out.array, cell, result)


@inlined
def _quantize_row(source: Array, row: int, depth: int, workspace: Workspace) -> None:
    top = filled(1e-20)  # a row of zeros must not get a scale of zero
    for index in range(0, depth, LANES):
        vector = load(source, index)
        top = maximum(maximum(top, vector), 0.0 - vector)
    workspace.row_scales[row] = reduce_max(top) / _MAX_INT8

    factor = 1 / workspace.row_scales[row]
    sums = filled(0.0)
    for index in range(0, depth, LANES):
        store(workspace.quantized, row * depth + index, load(source, index) * factor)
        sums = sums + load(workspace.quantized, row * depth + index)
    workspace.row_sums[row] = reduce_sum(sums)


PackedWeights = FloatWeights | Int8Weights

# Those that this processor can run.
FORMATS: dict[WeightFormat, type[PackedWeights]] = {WeightFormat.FLOAT: FloatWeights}
if HAS_INT8:
    FORMATS[WeightFormat.INT8] = Int8Weights
