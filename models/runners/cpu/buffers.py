"""The arrays that a pass works in. Kernels allocate nothing, so these are made beforehand."""

import math
import mmap
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from castwell.models.runners.cpu.features import LANES
from castwell.models.runners.cpu.simd import Array
from castwell.models.runners.cpu.tile import PANEL, TILE_ROWS
from castwell.models.runners.llama import Dimensions

_MAX_PROJECTIONS = 3  # in one linear layer: queries, keys and values


class Buffers(NamedTuple):
    """Activations, as [row, feature]."""

    residual: Array
    output_residual: Array  # of the rows whose logits are wanted
    normed: Array
    qkv: Array
    queries: Array  # in the order that `attention.query_start` gives
    attended: Array
    gated: Array
    logits: Array


class Workspace(NamedTuple):
    """What a step may use until it ends."""

    scratch: Array  # float32, a row for each thread
    staging: Array  # the same, in the activations' dtype
    quantized: Array  # a linear layer's input in int8, which all threads read
    row_scales: Array  # for each row of that
    row_sums: Array
    shrunk: Array  # the input times its adapter's A, as [row, projection, rank]


def zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return memory that is aligned to a page, and in huge pages where the system allows.

    It takes up none until it is touched.
    """
    items = math.prod(shape)
    size = max(items * np.dtype(dtype).itemsize, 1)
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    if hasattr(mmap, "MADV_HUGEPAGE"):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, dtype, items).reshape(shape)


def whole_panels(columns: int) -> int:
    """Round up to a multiple of PANEL."""
    return -(-columns // PANEL) * PANEL


def make_buffers(dimensions: Dimensions, dtype: DTypeLike, rows: int) -> Buffers:
    query_width = dimensions.heads * dimensions.head_size
    kv_width = dimensions.kv_heads * dimensions.head_size
    return Buffers(
        residual=zeros((rows, dimensions.hidden), np.float32),
        output_residual=zeros((rows, dimensions.hidden), np.float32),
        normed=zeros((rows, dimensions.hidden), dtype),
        qkv=zeros((rows, query_width + 2 * kv_width), np.float32),
        queries=zeros((rows, query_width), dtype),
        attended=zeros((rows, query_width), dtype),
        gated=zeros((rows, dimensions.intermediate), dtype),
        logits=zeros((rows, whole_panels(dimensions.vocabulary)), np.float32),
    )


def make_workspace(
    dimensions: Dimensions, dtype: DTypeLike, rows: int, context: int, threads: int, max_rank: int
) -> Workspace:
    # Attention needs the most: each query of a tile has scores, their sum and a result.
    per_query = whole_panels(context) + LANES + dimensions.head_size
    per_thread = whole_panels(TILE_ROWS * per_query + PANEL)
    query_width = dimensions.heads * dimensions.head_size
    max_inputs = max(dimensions.hidden, dimensions.intermediate, query_width)
    return Workspace(
        scratch=zeros((threads, per_thread), np.float32),
        staging=zeros((threads, per_thread), dtype),
        quantized=zeros((rows * max_inputs,), np.int8),
        row_scales=zeros((rows,), np.float32),
        row_sums=zeros((rows,), np.float32),
        shrunk=zeros((rows, _MAX_PROJECTIONS, max_rank), np.float32),
    )
