"""RMSNorm."""

import math

from castwell.models.jit import subroutine
from castwell.models.runners.cpu.features import LANES
from castwell.models.runners.cpu.simd import Array, filled, fma, load, reduce_sum, store
from castwell.models.runners.cpu.thread_pool import Thread, barrier


@subroutine
def rms_norm(source: Array, gains: Array, epsilon: float, out: Array) -> None:
    """Normalise one vector, which is as long as `gains`. `out` may be `source`."""
    size = len(gains)
    squares = filled(0.0)
    for index in range(0, size, LANES):
        vector = load(source, index)
        squares = fma(vector, vector, squares)
    factor = 1.0 / math.sqrt(reduce_sum(squares) / size + epsilon)
    for index in range(0, size, LANES):
        store(out, index, load(source, index) * factor * load(gains, index))


@subroutine
def rms_norm_rows(thread: Thread, source: Array, gains: Array, epsilon: float, out: Array) -> None:
    for row in thread.part_of(len(source)):
        rms_norm(source[row], gains, epsilon, out[row])
    barrier(thread)
