"""Linear layers on the CPU. The threads share out a product by tiles, a panel after another."""

from typing import NamedTuple

from castwell.models.jit import inlined, subroutine
from castwell.models.runners.cpu.buffers import Workspace
from castwell.models.runners.cpu.features import LANES
from castwell.models.runners.cpu.formats import PackedWeights, Tile
from castwell.models.runners.cpu.lora import PackedLoras, expand, shrink
from castwell.models.runners.cpu.simd import (
    LOG2_E,
    Array,
    address_of,
    exp2,
    load,
    maximum,
    quotient,
    store,
)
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

_MIN_GATE = -60.0  # keeps SiLU's power within what `exp2` takes


class PackedLinear(NamedTuple):
    """The same linear layer in each of the decoder's layers. Sizes are in items of `panels`."""

    weights: PackedWeights
    biases: Array  # [layer, output], with no outputs if there are no biases
    panel_count: int  # in one matrix
    panel_size: int
    layer_stride: int
    next_size: int  # of the matrix that comes next in memory, which is also used next
    loras: PackedLoras


@subroutine
def apply_linear(
    thread: Thread,
    linear: PackedLinear,
    layer: int,
    source: Array,
    adapters: Array,
    out: Array,
    accumulate: bool,
    workspace: Workspace,
) -> None:
    """Write the result to `out`, or add it if `accumulate` is set. Each row has an adapter."""
    _prepare_input(thread, linear, layer, source, adapters, workspace)
    units = _own_units(thread, linear, len(source))
    for unit in units:
        tile = _locate_tile(thread, linear, layer, len(source), unit, units.stop)
        target = Block(out[tile.first_row], tile.first_column, out.shape[1])
        _compute_tile(thread, linear, layer, tile, source, adapters, target, accumulate, workspace)
    barrier(thread)


@subroutine
def apply_gated_linear(
    thread: Thread,
    linear: PackedLinear,
    layer: int,
    source: Array,
    adapters: Array,
    out: Array,
    workspace: Workspace,
) -> None:
    """Write `silu(gate) * up` to `out`. Half of each panel's columns are gates, and half ups."""
    _prepare_input(thread, linear, layer, source, adapters, workspace)
    scratch = workspace.scratch[thread.rank]
    target = Block(scratch, 0, PANEL)
    units = _own_units(thread, linear, len(source))
    for unit in units:
        tile = _locate_tile(thread, linear, layer, len(source), unit, units.stop)
        _compute_tile(thread, linear, layer, tile, source, adapters, target, False, workspace)
        _silu_and_multiply(tile, scratch, out)
    barrier(thread)


@inlined
def _prepare_input(
    thread: Thread,
    linear: PackedLinear,
    layer: int,
    source: Array,
    adapters: Array,
    workspace: Workspace,
) -> None:
    linear.weights.prepare_input(thread, source, workspace)
    if linear.loras.rank_ends[-1]:
        shrink(thread, linear.loras, layer, source, adapters, workspace.shrunk)


@inlined
def _compute_tile(
    thread: Thread,
    linear: PackedLinear,
    layer: int,
    tile: Tile,
    source: Array,
    adapters: Array,
    out: Block,
    accumulate: bool,
    workspace: Workspace,
) -> None:
    """Every product with weights happens here."""
    linear.weights.multiply(thread, tile, source, out, accumulate, workspace)
    if linear.loras.rank_ends[-1]:
        expand(linear.loras, layer, tile, adapters, workspace.shrunk, out)
    biases = linear.biases[layer]
    if len(biases):
        for row in range(tile.rows):
            for column in range(0, PANEL, LANES):
                cell = out.start + row * out.stride + column
                bias = load(biases, tile.first_column + column)
                store(out.array, cell, load(out.array, cell) + bias)


@inlined
def _tiles_per_panel(rows: int) -> int:
    return (rows + TILE_ROWS - 1) // TILE_ROWS


@inlined
def _own_units(thread: Thread, linear: PackedLinear, rows: int) -> range:
    """Return the numbers of this thread's tiles."""
    return thread.part_of(linear.panel_count * _tiles_per_panel(rows))


@inlined
def _locate_tile(
    thread: Thread, linear: PackedLinear, layer: int, rows: int, unit: int, end_unit: int
) -> Tile:
    """While a panel is in use the thread's next one is prefetched, a part with each tile."""
    tiles = _tiles_per_panel(rows)
    panel = quotient(unit, tiles)
    tile = unit - panel * tiles
    first_row = quotient(rows * tile, tiles)
    end_row = quotient(rows * (tile + 1), tiles)
    matrix_start = layer * linear.layer_stride
    panel_start = matrix_start + panel * linear.panel_size

    next_panel = panel_start + linear.panel_size
    if (panel + 1) * tiles >= end_unit:  # it will be in the next matrix
        next_matrix = matrix_start + linear.panel_count * linear.panel_size
        next_panel = next_matrix + linear.next_size * thread.rank // thread.pool_size
    next_part = next_panel + quotient(linear.panel_size * tile, tiles)
    address = address_of(linear.weights.panels, next_part)
    ahead = Prefetch(address, min(quotient(STEP_BYTES, tiles) + 1, MAX_PREFETCH_BYTES))
    return Tile(first_row, end_row - first_row, panel * PANEL, panel_start, ahead)


@inlined
def _silu_and_multiply(tile: Tile, products: Array, out: Array) -> None:
    for row in range(tile.rows):
        for column in range(0, HALF_PANEL, LANES):
            gate = load(products, row * PANEL + column)
            up = load(products, row * PANEL + HALF_PANEL + column)
            silu = gate / (1.0 + exp2(maximum(gate, _MIN_GATE) * -LOG2_E))
            store(out[tile.first_row + row], tile.first_column // 2 + column, silu * up)
