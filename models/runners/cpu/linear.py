"""Linear layers on the CPU. The threads share out a product by tiles, a panel after another."""

from typing import NamedTuple

from castwell.models.jit import inlined, subroutine
from castwell.models.runners.cpu.activations import Curve, activate
from castwell.models.runners.cpu.buffers import Workspace
from castwell.models.runners.cpu.features import LANES
from castwell.models.runners.cpu.formats import PackedWeights, Tile
from castwell.models.runners.cpu.lora import PackedLoras, expand, shrink
from castwell.models.runners.cpu.plans import ABSENT
from castwell.models.runners.cpu.simd import Array, address_of, load, quotient, store
from castwell.models.runners.cpu.thread_pool import Thread, barrier
from castwell.models.runners.cpu.tile import (
    HALF_PANEL,
    MAX_PREFETCH_BYTES,
    PANEL,
    STEP_BYTES,
    TILE_ROWS,
    Block,
    Prefetch,
)


class Matrix(NamedTuple):
    """Its start and its sizes are in items of `panels`."""

    start: int
    depth: int
    panel_count: int
    panel_size: int
    next_size: int  # of the matrix that comes next in memory, which is also used next
    biases: int  # where they start, or ABSENT


class PackedLinears(NamedTuple):
    """Linear layers with one weight format. Each is known by its number."""

    weights: PackedWeights
    matrices: Array  # of records
    biases: Array
    loras: PackedLoras


@subroutine
def apply_linear(
    thread: Thread,
    linears: PackedLinears,
    number: int,
    source: Array,
    adapters: Array,
    out: Array,
    accumulate: bool,
    workspace: Workspace,
) -> None:
    """Write the result to `out`, or add it if `accumulate` is set. Each row has an adapter."""
    _prepare_input(thread, linears, number, source, adapters, workspace)
    matrix = linears.matrices[number]
    units = _own_units(thread, matrix, len(source))
    for unit in units:
        tile = _locate_tile(thread, linears.weights.panels, matrix, len(source), unit, units.stop)
        target = Block(out[tile.first_row], tile.first_column, out.shape[1])
        _compute_tile(
            thread, linears, number, tile, source, adapters, target, accumulate, workspace
        )
    barrier(thread)


@subroutine
def apply_gated_linear(
    thread: Thread,
    linears: PackedLinears,
    number: int,
    source: Array,
    adapters: Array,
    curve: Curve,
    out: Array,
    workspace: Workspace,
) -> None:
    """Write `activate(gate) * up` to `out`. Half of a panel's columns are gates, and half ups."""
    _prepare_input(thread, linears, number, source, adapters, workspace)
    scratch = workspace.scratch[thread.rank]
    target = Block(scratch, 0, PANEL)
    matrix = linears.matrices[number]
    units = _own_units(thread, matrix, len(source))
    for unit in units:
        tile = _locate_tile(thread, linears.weights.panels, matrix, len(source), unit, units.stop)
        _compute_tile(thread, linears, number, tile, source, adapters, target, False, workspace)
        _activate_and_multiply(tile, scratch, curve, out)
    barrier(thread)


@inlined
def _prepare_input(
    thread: Thread,
    linears: PackedLinears,
    number: int,
    source: Array,
    adapters: Array,
    workspace: Workspace,
) -> None:
    depth = linears.matrices[number].depth
    linears.weights.prepare_input(thread, source, depth, workspace)
    if linears.loras.rank_ends[number, -1]:
        shrink(thread, linears.loras, number, source, depth, adapters, workspace.shrunk)


@inlined
def _compute_tile(
    thread: Thread,
    linears: PackedLinears,
    number: int,
    tile: Tile,
    source: Array,
    adapters: Array,
    out: Block,
    accumulate: bool,
    workspace: Workspace,
) -> None:
    """Every product with weights happens here."""
    linears.weights.multiply(thread, tile, source, out, accumulate, workspace)
    if linears.loras.rank_ends[number, -1]:
        expand(linears.loras, number, tile, adapters, workspace.shrunk, out)
    biases = linears.matrices[number].biases
    if biases != ABSENT:
        for row in range(tile.rows):
            for column in range(0, PANEL, LANES):
                cell = out.start + row * out.stride + column
                bias = load(linears.biases, biases + tile.first_column + column)
                store(out.array, cell, load(out.array, cell) + bias)


@inlined
def _tiles_per_panel(rows: int) -> int:
    return (rows + TILE_ROWS - 1) // TILE_ROWS


@inlined
def _own_units(thread: Thread, matrix: Matrix, rows: int) -> range:
    """Return the numbers of this thread's tiles."""
    return thread.part_of(matrix.panel_count * _tiles_per_panel(rows))


@inlined
def _locate_tile(
    thread: Thread, panels: Array, matrix: Matrix, rows: int, unit: int, end_unit: int
) -> Tile:
    """While a panel is in use the thread's next one is prefetched, a part with each tile."""
    tiles = _tiles_per_panel(rows)
    panel = quotient(unit, tiles)
    tile = unit - panel * tiles
    first_row = quotient(rows * tile, tiles)
    end_row = quotient(rows * (tile + 1), tiles)
    panel_start = matrix.start + panel * matrix.panel_size

    next_panel = panel_start + matrix.panel_size
    if (panel + 1) * tiles >= end_unit:  # it will be in the next matrix
        next_matrix = matrix.start + matrix.panel_count * matrix.panel_size
        next_panel = next_matrix + matrix.next_size * thread.rank // thread.pool_size
    next_part = next_panel + quotient(matrix.panel_size * tile, tiles)
    address = address_of(panels, next_part)
    ahead = Prefetch(address, min(quotient(STEP_BYTES, tiles) + 1, MAX_PREFETCH_BYTES))
    return Tile(first_row, end_row - first_row, panel * PANEL, matrix.depth, panel_start, ahead)


@inlined
def _activate_and_multiply(tile: Tile, products: Array, curve: Curve, out: Array) -> None:
    for row in range(tile.rows):
        for column in range(0, HALF_PANEL, LANES):
            gate = load(products, row * PANEL + column)
            up = load(products, row * PANEL + HALF_PANEL + column)
            gated = activate(gate, curve) * up
            store(out[tile.first_row + row], tile.first_column // 2 + column, gated)
