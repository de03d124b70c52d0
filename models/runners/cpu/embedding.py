"""What enters the residual stream from outside the layers: tokens, images and per-layer inputs."""

import math
from typing import NamedTuple

from castwell.models.jit import subroutine
from castwell.models.runners.cpu.activations import Curve, activate
from castwell.models.runners.cpu.batch import Rows
from castwell.models.runners.cpu.features import LANES
from castwell.models.runners.cpu.norms import rms_norm
from castwell.models.runners.cpu.plans import ABSENT
from castwell.models.runners.cpu.simd import Array, fma, load, store
from castwell.models.runners.cpu.thread_pool import Thread, barrier

_PER_LAYER_SHARE = math.sqrt(0.5)


class Embeddings(NamedTuple):
    """For the last four, see `PerLayerInputs`. Without those, the table has no rows."""

    table: Array
    scale: float
    per_layer_table: Array
    per_layer_scale: float
    per_layer_norm: Array
    per_layer_epsilon: float


@subroutine
def embed(
    thread: Thread, embeddings: Embeddings, rows: Rows, images: Array, residual: Array
) -> None:
    for row in thread.part_of(len(residual)):
        for index in range(0, residual.shape[1], LANES):
            if rows.image_rows[row] == ABSENT:
                vector = load(embeddings.table[rows.tokens[row]], index) * embeddings.scale
            else:
                vector = load(images[0, rows.image_rows[row]], index)
            store(residual[row], index, vector)
    barrier(thread)


@subroutine
def add_image_features(thread: Thread, image_rows: Array, features: Array, residual: Array) -> None:
    for row in thread.part_of(len(residual)):
        if image_rows[row] != ABSENT:
            for index in range(0, residual.shape[1], LANES):
                total = load(residual[row], index) + load(features[image_rows[row]], index)
                store(residual[row], index, total)
    barrier(thread)


@subroutine
def finish_per_layer_inputs(
    thread: Thread, embeddings: Embeddings, tokens: Array, inputs: Array
) -> None:
    """`inputs` begins as the projection of the embeddings."""
    gains = embeddings.per_layer_norm
    for row in thread.part_of(len(tokens)):
        own = embeddings.per_layer_table[tokens[row]]
        for start in range(0, len(own), len(gains)):
            part = inputs[row, start:]
            rms_norm(part, len(gains), gains, embeddings.per_layer_epsilon, part)
        for index in range(0, len(own), LANES):
            total = fma(load(own, index), embeddings.per_layer_scale, load(inputs[row], index))
            store(inputs[row], index, total * _PER_LAYER_SHARE)
    barrier(thread)


@subroutine
def gate_per_layer_inputs(
    thread: Thread,
    gates: Array,
    curve: Curve,
    inputs: Array,
    origins: Array,
    columns: range,
    out: Array,
) -> None:
    """`columns` are the layer's own, in `inputs`."""
    for row in thread.part_of(len(origins)):
        for index in range(0, columns.stop - columns.start, LANES):
            own = load(inputs[origins[row]], columns.start + index)
            store(out[row], index, activate(load(gates[row], index), curve) * own)
    barrier(thread)
