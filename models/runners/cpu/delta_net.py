"""The gated delta net (see `DeltaNet`), a token at a time.

Working in blocks of tokens would save little here, and would make a result depend on where the
passes cut its sequence.

A *step* is what one head needs of one token: its key, its query, its value and three numbers. A
head's state is cut into panels of value dimensions, which go through the steps independently.
"""

import math

from castwell.models.jit import subroutine
from castwell.models.runners.cpu.activations import times_sigmoid
from castwell.models.runners.cpu.batch import Run
from castwell.models.runners.cpu.convolution import convolve, own_channels
from castwell.models.runners.cpu.features import LANES
from castwell.models.runners.cpu.norms import dot, rms_norm
from castwell.models.runners.cpu.plans import RecurrencePlan
from castwell.models.runners.cpu.simd import Array, address_of, filled, fma, load, store
from castwell.models.runners.cpu.thread_pool import Thread, barrier
from castwell.models.runners.cpu.tile import (
    MAX_PREFETCH_BYTES,
    PANEL,
    Block,
    Prefetch,
    multiply_tile,
)
from castwell.models.runners.decoder import L2_NORM_EPSILON
from castwell.models.runners.protocol import MAX_OUTPUTS_WITH_STATE

# The three numbers, counted back from a step's end.
_DECAY = 1
_STRENGTH = 2
_OVERLAP = 3  # the query times the key

_MAX_FADING = 60.0  # keeps the decay from turning subnormal and slow


@subroutine
def step_size(key_size: int, value_size: int) -> int:
    return 2 * key_size + value_size + LANES


def scratch_size(plan: RecurrencePlan, rows: int) -> int:
    """A spare panel, two rows of products with a panel, and the steps."""
    size = step_size(plan.key_size, plan.value_size)
    return (plan.key_size + 2) * PANEL + (rows + MAX_OUTPUTS_WITH_STATE) * size


@subroutine
def delta_net(
    thread: Thread,
    plan: RecurrencePlan,
    runs: Array,
    states: Array,
    vectors: Array,
    epsilon: float,
    projected: Array,
    convolved: Array,
    mixed: Array,
    scratch: Array,
) -> None:
    convolve(thread, plan, runs, states, vectors, projected, convolved)
    for row in range(len(mixed)):
        for channel in own_channels(thread, plan):
            vector = load(convolved[row], channel)
            store(convolved[row], channel, times_sigmoid(vector, vector))
    barrier(thread)

    size = step_size(plan.key_size, plan.value_size)
    steps = scratch[(plan.key_size + 2) * PANEL :]
    for unit in thread.part_of(plan.value_heads * len(runs)):
        # By head first, so that each thread gets a like share of every chunk.
        head = unit // len(runs)
        run = runs[unit % len(runs)]
        kept = states[run.slot, plan.kept_steps + head * MAX_OUTPUTS_WITH_STATE * size :]
        new_steps = steps[run.replayed * size :]
        _copy(kept, run.replayed * size, steps)
        for row in range(run.rows):
            source = run.first_row + row
            step = new_steps[row * size : (row + 1) * size]
            _make_step(plan, head, vectors, projected[source], convolved[source], step)
        _copy(new_steps[(run.rows - run.outputs) * size :], run.outputs * size, kept)

        matrix = states[run.slot, plan.matrices + head * plan.key_size * plan.value_size :]
        for column in range(0, plan.value_size, PANEL):
            _take_steps(plan, run, matrix[column * plan.key_size :], column, steps, scratch)

        for row in range(run.rows):
            result = new_steps[row * size + 2 * plan.key_size :]
            rms_norm(result, plan.value_size, vectors[plan.norm :], epsilon, result)
            for index in range(0, plan.value_size, LANES):
                column = head * plan.value_size + index
                gate = load(projected[run.first_row + row], plan.gates + column)
                gated = times_sigmoid(load(result, index) * gate, gate)
                store(mixed[run.first_row + row], column, gated)
    barrier(thread)


@subroutine
def _copy(source: Array, size: int, out: Array) -> None:
    for index in range(0, size, LANES):
        store(out, index, load(source, index))


@subroutine
def _scale_to(length: float, source: Array, size: int, out: Array) -> None:
    factor = length / math.sqrt(dot(source, source, size) + L2_NORM_EPSILON)
    for index in range(0, size, LANES):
        store(out, index, load(source, index) * factor)


@subroutine
def _make_step(
    plan: RecurrencePlan, head: int, vectors: Array, projected: Array, convolved: Array, step: Array
) -> None:
    size = plan.key_size
    keys_start = plan.key_heads * size
    own_start = head // (plan.value_heads // plan.key_heads) * size
    _scale_to(1.0, convolved[keys_start + own_start :], size, step)
    _scale_to(1.0 / math.sqrt(size), convolved[own_start:], size, step[size:])
    _copy(convolved[2 * keys_start + head * plan.value_size :], plan.value_size, step[2 * size :])

    biased = projected[plan.steps + head] + vectors[plan.step_biases + head]
    softplus = max(biased, 0.0) + math.log1p(math.exp(-abs(biased)))
    step[-_DECAY] = math.exp(-min(vectors[plan.rates + head] * softplus, _MAX_FADING))
    step[-_STRENGTH] = 1.0 / (1.0 + math.exp(-projected[plan.strengths + head]))
    step[-_OVERLAP] = dot(step, step[size:], size)


@subroutine
def _take_steps(
    plan: RecurrencePlan, run: Run, panel: Array, column: int, steps: Array, scratch: Array
) -> None:
    """Replace these columns of each step's value with its result.

    The outputs' steps go on in a spare panel, as the state must not absorb them yet.
    """
    depth = plan.key_size
    size = step_size(depth, plan.value_size)
    spare = scratch[: depth * PANEL]
    products = scratch[depth * PANEL :]
    if run.is_fresh:
        for index in range(0, depth * PANEL, LANES):
            store(panel, index, filled(0.0))

    count = run.replayed + run.rows
    absorbed = count - run.outputs
    next_panel = address_of(panel, depth * PANEL)
    for number in range(count):
        step = steps[number * size : (number + 1) * size]
        decay = filled(step[-_DECAY])
        # The first two steps each fetch half of the next panel.
        address = next_panel + min(number, 1) * depth * MAX_PREFETCH_BYTES
        ahead = Prefetch(address, MAX_PREFETCH_BYTES)
        key_and_query = Block(step, 0, depth)
        out = Block(products, 0, PANEL)
        multiply_tile(key_and_query, Block(panel, 0, PANEL), out, 2, depth, False, ahead)
        for index in range(0, PANEL, LANES):
            cell = 2 * depth + column + index
            delta = (load(step, cell) - load(products, index) * decay) * step[-_STRENGTH]
            store(step, cell, fma(delta, step[-_OVERLAP], load(products, PANEL + index) * decay))
            store(products, index, delta)

        if run.outputs and number == count - 1:  # nothing would read the state after it
            break
        target = panel if number < absorbed else spare
        for row in range(depth):
            key = filled(step[row])
            for index in range(0, PANEL, LANES):
                cell = row * PANEL + index
                store(target, cell, fma(load(panel, cell), decay, load(products, index) * key))
        panel = target
