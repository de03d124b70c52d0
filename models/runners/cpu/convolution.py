"""A causal convolution of each channel by itself, and the mixer that is little more than that.

A slot's *history* has the inputs that come just before the chunk's outputs, and then those of the
outputs. The next chunk reads it from as many rows on as were accepted.
"""

from castwell.models.jit import inlined, subroutine
from castwell.models.runners.cpu.batch import Run
from castwell.models.runners.cpu.features import LANES
from castwell.models.runners.cpu.plans import RecurrencePlan
from castwell.models.runners.cpu.simd import Array, filled, fma, load, store
from castwell.models.runners.cpu.thread_pool import Thread, barrier
from castwell.models.runners.protocol import MAX_OUTPUTS_WITH_STATE


def history_size(tap_count: int, channels: int) -> int:
    return (tap_count - 1 + MAX_OUTPUTS_WITH_STATE) * channels


@inlined
def own_channels(thread: Thread, plan: RecurrencePlan) -> range:
    """Return the first channel of each vector that this thread takes."""
    vectors = thread.part_of(plan.channels // LANES)
    return range(vectors.start * LANES, vectors.stop * LANES, LANES)


@subroutine
def short_convolution(
    thread: Thread,
    plan: RecurrencePlan,
    runs: Array,
    states: Array,
    vectors: Array,
    projected: Array,
    convolved: Array,
    mixed: Array,
) -> None:
    channels = own_channels(thread, plan)
    for row in range(len(mixed)):
        for channel in channels:
            x = load(projected[row], 2 * plan.channels + channel)
            store(projected[row], channel, load(projected[row], channel) * x)
    convolve(thread, plan, runs, states, vectors, projected, convolved)
    for row in range(len(mixed)):
        for channel in channels:
            gate = load(projected[row], plan.channels + channel)
            store(mixed[row], channel, load(convolved[row], channel) * gate)
    barrier(thread)


@subroutine
def convolve(
    thread: Thread,
    plan: RecurrencePlan,
    runs: Array,
    states: Array,
    vectors: Array,
    source: Array,
    out: Array,
) -> None:
    """A thread keeps to its own channels, so this needs no barrier."""
    channels = own_channels(thread, plan)
    earlier = plan.tap_count - 1
    for run in runs:
        history = states[run.slot, plan.history :]
        if run.is_fresh:
            for row in range(earlier):
                for channel in channels:
                    store(history, row * plan.channels + channel, filled(0.0))

        for row in range(run.rows):
            sums = out[run.first_row + row]
            for tap in range(plan.tap_count):
                inputs = _input_row(plan, run, history, source, row - earlier + tap)
                weights = vectors[plan.taps + tap * plan.channels :]
                for channel in channels:
                    before = load(sums, channel) if tap else filled(0.0)
                    store(sums, channel, fma(load(inputs, channel), load(weights, channel), before))

        first_kept = run.rows - run.outputs - earlier
        for row in range(earlier + run.outputs):
            inputs = _input_row(plan, run, history, source, first_kept + row)
            for channel in channels:
                store(history, row * plan.channels + channel, load(inputs, channel))


@inlined
def _input_row(plan: RecurrencePlan, run: Run, history: Array, source: Array, row: int) -> Array:
    """A negative row comes before the chunk."""
    if row < 0:
        return history[(run.replayed + plan.tap_count - 1 + row) * plan.channels :]
    inputs: Array = source[run.first_row + row]
    return inputs
