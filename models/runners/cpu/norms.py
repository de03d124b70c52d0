"""RMSNorm."""

import math

from castwell.models.jit import subroutine
from castwell.models.runners.cpu.features import LANES
from castwell.models.runners.cpu.simd import Array, filled, fma, load, reduce_sum, store
from castwell.models.runners.cpu.thread_pool import Thread, barrier


@subroutine
def dot(left: Array, right: Array, size: int) -> float:
    products = filled(0.0)
    for index in range(0, size, LANES):
        products = fma(load(left, index), load(right, index), products)
    total: float = reduce_sum(products)
    return total


@subroutine
def rms_norm(source: Array, size: int, gains: Array, epsilon: float, out: Array) -> None:
    """Normalise one vector. `out` may be `source`."""
    factor = 1.0 / math.sqrt(dot(source, source, size) / size + epsilon)
    for index in range(0, size, LANES):
        store(out, index, load(source, index) * factor * load(gains, index))


@subroutine
def rms_norm_rows(thread: Thread, source: Array, gains: Array, epsilon: float, out: Array) -> None:
    for row in thread.part_of(len(source)):
        rms_norm(source[row], source.shape[1], gains, epsilon, out[row])
    barrier(thread)


@subroutine
def add_normed_rows(
    thread: Thread, source: Array, gains: Array, epsilon: float, residual: Array
) -> None:
    """This overwrites `source`."""
    size = residual.shape[1]
    for row in thread.part_of(len(residual)):
        rms_norm(source[row], size, gains, epsilon, source[row])
        for index in range(0, size, LANES):
            store(residual[row], index, load(residual[row], index) + load(source[row], index))
    barrier(thread)
