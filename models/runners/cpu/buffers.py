"""The arrays that a pass works in. Kernels allocate nothing, so these are made beforehand."""

import math
import mmap
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from castwell.models.runners.cpu.simd import Array
from castwell.models.runners.cpu.tile import PANEL

_MAX_PROJECTIONS = 4  # in one linear layer: queries, keys, values and gates


class Widths(NamedTuple):
    """The most features that a row of each buffer has in any layer."""

    hidden: int
    projected: int
    convolved: int
    mixed: int
    gated: int
    per_layer: int
    frequencies: int
    vocabulary: int


class Buffers(NamedTuple):
    """Activations, as [row, feature]."""

    residual: Array
    output_residual: Array  # of the rows whose logits are wanted
    update: Array  # what a norm turns into a term of the residual stream
    per_layer_inputs: Array
    rotations: Array  # [row, cosine or sine, frequency]
    normed: Array
    projected: Array
    queries: Array  # flat, in the order that `attention.query_start` gives
    convolved: Array
    mixed: Array
    output_mixed: Array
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


def make_buffers(widths: Widths, dtype: DTypeLike, rows: int) -> Buffers:
    return Buffers(
        residual=zeros((rows, widths.hidden), np.float32),
        output_residual=zeros((rows, widths.hidden), np.float32),
        update=zeros((rows, widths.hidden), np.float32),
        per_layer_inputs=zeros((rows, widths.per_layer), np.float32),
        rotations=zeros((rows, 2, widths.frequencies), np.float32),
        normed=zeros((rows, widths.hidden), dtype),
        projected=zeros((rows, widths.projected), np.float32),
        queries=zeros((rows * widths.mixed,), dtype),
        convolved=zeros((rows, widths.convolved), np.float32),
        mixed=zeros((rows, widths.mixed), dtype),
        output_mixed=zeros((rows, widths.mixed), dtype),
        gated=zeros((rows, widths.gated), dtype),
        logits=zeros((rows, whole_panels(widths.vocabulary)), np.float32),
    )


def make_workspace(
    widths: Widths, dtype: DTypeLike, rows: int, scratch_items: int, threads: int, max_rank: int
) -> Workspace:
    per_thread = whole_panels(scratch_items)
    max_inputs = max(widths.hidden, widths.gated, widths.mixed)
    return Workspace(
        scratch=zeros((threads, per_thread), np.float32),
        staging=zeros((threads, per_thread), dtype),
        quantized=zeros((rows * max_inputs,), np.int8),
        row_scales=zeros((rows,), np.float32),
        row_sums=zeros((rows,), np.float32),
        shrunk=zeros((rows, _MAX_PROJECTIONS, max_rank), np.float32),
    )
