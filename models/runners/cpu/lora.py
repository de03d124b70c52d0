"""Adapters' terms on the CPU. Rows are shrunk by their adapter's A, and expanded by its B.

Successive rows with one adapter make a *run*, which is one product.
"""

from typing import NamedTuple

from castwell.models.jit import inlined, subroutine
from castwell.models.runners.cpu.features import LANES
from castwell.models.runners.cpu.formats import Tile
from castwell.models.runners.cpu.simd import Array, address_of
from castwell.models.runners.cpu.thread_pool import Thread, barrier
from castwell.models.runners.cpu.tile import (
    HALF_PANEL,
    PANEL,
    TILE_ROWS,
    Block,
    Prefetch,
    multiply_half_tile,
    multiply_narrow_tile,
)


class Terms(NamedTuple):
    """Where all adapters' terms for one matrix start. Ranks are padded to whole vectors."""

    a: int  # [projection, ranks / LANES, a panel of LANES columns]
    b: int  # [output / HALF_PANEL, a panel of HALF_PANEL columns for each adapter]
    projections: int
    projection_count: int


class PackedLoras(NamedTuple):
    terms: Array  # by matrix
    rank_ends: Array  # by matrix and an adapter's number, its rank and all those before
    a: Array
    b: Array
    projections: Array  # to which each half panel of an output belongs


@subroutine
def shrink(
    thread: Thread,
    loras: PackedLoras,
    matrix: int,
    source: Array,
    depth: int,
    adapters: Array,
    shrunk: Array,
) -> None:
    """Write each row's ranks to `shrunk`, which is [row, projection, rank]."""
    rows, stride = source.shape
    terms = loras.terms[matrix]
    ranks = loras.rank_ends[matrix, -1]
    _, max_projections, max_rank = shrunk.shape
    # A thread keeps to few adapters, so that each is read from memory once.
    own = thread.part_of(rows)
    row = own.start
    while row < own.stop:
        end = _run_end(adapters, row, min(row + TILE_ROWS, own.stop))
        first_rank, end_rank = _ranks(loras.rank_ends[matrix], adapters[row])
        for projection in range(terms.projection_count):
            for rank in range(first_rank, end_rank, LANES):
                panel = loras.a[terms.a + (projection * ranks + rank) * depth :]
                left = Block(source, row * stride, stride)
                out = Block(shrunk[row, projection], rank - first_rank, max_projections * max_rank)
                ahead = Prefetch(address_of(panel, depth * LANES), 4 * LANES)
                multiply_narrow_tile(left, Block(panel, 0, LANES), out, end - row, depth, 0, ahead)
        row = end
    barrier(thread)


@subroutine
def expand(
    loras: PackedLoras, matrix: int, tile: Tile, adapters: Array, shrunk: Array, out: Block
) -> None:
    """Add the terms of one tile's rows to its result."""
    _, max_projections, max_rank = shrunk.shape
    terms = loras.terms[matrix]
    size = loras.rank_ends[matrix, -1] * HALF_PANEL
    tile_end = tile.first_row + tile.rows
    row = tile.first_row
    while row < tile_end:
        end = _run_end(adapters, row, tile_end)
        first_rank, end_rank = _ranks(loras.rank_ends[matrix], adapters[row])
        rank = end_rank - first_rank
        for column in range(0, PANEL if rank else 0, HALF_PANEL):
            half = (tile.first_column + column) // HALF_PANEL
            panels = loras.b[terms.b + half * size :]
            projection = loras.projections[terms.projections + half]
            left = Block(shrunk[row, projection], 0, max_projections * max_rank)
            right = Block(panels, first_rank * HALF_PANEL, HALF_PANEL)
            start = out.start + (row - tile.first_row) * out.stride + column
            ahead = Prefetch(address_of(panels, right.start + 2 * size), 4 * HALF_PANEL)
            target = Block(out.array, start, out.stride)
            multiply_half_tile(left, right, target, end - row, rank, 1, ahead)
        row = end


@inlined
def _run_end(adapters: Array, row: int, limit: int) -> int:
    end = row + 1
    while end < limit and adapters[end] == adapters[row]:
        end += 1
    return end


@inlined
def _ranks(rank_ends: Array, adapter: int) -> tuple[int, int]:
    """The base model has none."""
    return rank_ends[max(adapter - 1, 0)], rank_ends[adapter]
