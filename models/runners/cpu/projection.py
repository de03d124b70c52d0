"""Products of a batch's rows with a weight matrix, shared among threads."""

from typing import NamedTuple

from castwell.models.jit import subroutine
from castwell.models.runners.cpu.simd import (
    HAS_VNNI,
    LANES,
    LOG2_E,
    Array,
    exp2,
    filled,
    larger,
    largest,
    load,
    store,
    total,
)
from castwell.models.runners.cpu.thread_pool import Counters, meet
from castwell.models.runners.cpu.tile import PANEL, TILE_ROWS, address_of, multiply_tile

# What becomes of a product. GATE takes each half panel through SiLU, times the next, into `Member.gated`.
REPLACE, ADD, GATE = range(3)

INT8_ZERO = (
    128 * HAS_VNNI
)  # that instruction wants one side unsigned, so this is added to each weight


class Member(NamedTuple):
    """One thread's view of its team."""

    thread: int
    threads: int
    counters: Counters
    scratch: Array
    gated: Array


class Int8(NamedTuple):
    """With int8 weights, each panel ends with a float32 scale for each of its columns."""

    matrices_as_floats: Array
    rows: Array  # the batch, quantised a row at a time
    scales: Array
    offsets: Array  # what INT8_ZERO adds to each of a row's products


@subroutine
def _quantize(source: Array, row: int, depth: int, int8: Int8) -> None:
    top, sums = filled(1e-20), filled(0.0)
    for index in range(row * depth, (row + 1) * depth, LANES):
        top = larger(larger(top, load(source, index)), 0.0 - load(source, index))
    int8.scales[row] = largest(top) / 127
    factor = 1 / int8.scales[row]
    for index in range(row * depth, (row + 1) * depth, LANES):
        store(int8.rows, index, load(source, index) * factor)
        sums = sums + load(int8.rows, index)
    int8.offsets[row] = total(sums) * INT8_ZERO


@subroutine
def project(
    member: Member,
    source: Array,
    rows: int,
    depth: int,
    matrices: Array,
    start: int,
    columns: int,
    next_size: int,
    mode: int,
    out: Array,
    int8: Int8 | None,
) -> int:
    """Multiply by the matrix at `start`, meet the other threads, and return where the next matrix starts.

    While a panel is in use the thread's next one is fetched, so that arithmetic hides the wait for memory.
    """
    thread, threads, counters, scratch, gated = member
    panel_size = depth * PANEL
    if int8 is not None:
        panel_size += 4 * PANEL
        for row in range(rows * thread // threads, rows * (thread + 1) // threads):
            _quantize(source, row, depth, int8)
        meet(counters, threads)
    tiles = (rows + TILE_ROWS - 1) // TILE_ROWS
    units, end = columns // PANEL * tiles, start + columns // PANEL * panel_size
    first, last = units * thread // threads, units * (thread + 1) // threads
    for unit in range(first, last):
        panel, tile = unit // tiles, unit % tiles
        row = rows * tile // tiles
        count = rows * (tile + 1) // tiles - row
        at = start + panel * panel_size
        following = (
            at + panel_size if (panel + 1) * tiles < last else end + next_size * thread // threads
        )
        step = min(4 * PANEL // tiles + 1, 2 * PANEL)
        ahead = address_of(matrices, following + panel_size * tile // tiles)
        to, stride = (0, PANEL) if mode == GATE else (row * columns + panel * PANEL, columns)
        if int8 is None:
            multiply_tile(
                source,
                row * depth,
                depth,
                matrices,
                at,
                out,
                to,
                stride,
                count,
                depth,
                mode == ADD,
                ahead,
                step,
            )
        else:
            multiply_tile(
                int8.rows,
                row * depth,
                depth,
                matrices,
                at,
                scratch,
                0,
                PANEL,
                count,
                depth,
                0,
                ahead,
                step,
            )
            for line in range(count):
                for index in range(0, PANEL, LANES):
                    scale = (
                        load(int8.matrices_as_floats, (at + depth * PANEL) // 4 + index)
                        * int8.scales[row + line]
                    )
                    product = (
                        load(scratch, line * PANEL + index) - int8.offsets[row + line]
                    ) * scale
                    cell = to + line * stride + index
                    store(out, cell, product + load(out, cell) if mode == ADD else product)
        for line in range(count if mode == GATE else 0):
            for index in range(0, PANEL // 2, LANES):
                gate, up = (
                    load(out, line * PANEL + index),
                    load(out, line * PANEL + PANEL // 2 + index),
                )
                silu = gate / (1.0 + exp2(larger(gate, -60.0) * -LOG2_E))
                store(gated, ((row + line) * columns + panel * PANEL) // 2 + index, silu * up)
    meet(counters, threads)
    return end
