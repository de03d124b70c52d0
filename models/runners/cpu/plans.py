"""What the kernels are told of each layer.

Layers differ, so a kernel loops over arrays of records, which have the fields of these classes.
Matrices are given by number, and vectors by where they start in `Weights.vectors`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from castwell.models.runners.cpu.simd import Array

ABSENT = -1

# The kinds of mixer.
ATTENTION = 0
SHORT_CONVOLUTION = 1
DELTA_NET = 2


class LayerPlan(NamedTuple):
    kind: int
    mixer: int  # its index among the attention plans, or among the recurrence plans
    mixer_norm: int
    projection: int
    output: int
    mixer_output_norm: int
    mlp_norm: int
    gate_up: int
    down: int
    mlp_output_norm: int
    per_layer_gate: int
    per_layer_output: int
    per_layer_norm: int
    scale: float


class AttentionPlan(NamedTuple):
    """See `SelfAttention` and `AttentionColumns`."""

    heads: int
    kv_heads: int
    head_size: int
    scale: float
    window: int
    looks_ahead_in_images: int
    cache: int  # the index of the plan whose keys and values it reads
    first_frequency: int  # of its RoPE, among those of all RoPEs
    frequencies: int
    query_norm: int
    key_norm: int
    value_norm: int
    query_stride: int
    keys: int
    values: int
    gates: int
    gate_stride: int
    gate_size: int


class RecurrencePlan(NamedTuple):
    """A short convolution or a delta net. Only a delta net has the fields from `matrices` on."""

    channels: int
    taps: int
    tap_count: int
    history: int  # where the convolution's inputs lie in a slot
    matrices: int = 0  # the same for the heads' states,
    kept_steps: int = 0  # and for the steps that may be replayed
    key_heads: int = 0
    value_heads: int = 0
    key_size: int = 0
    value_size: int = 0
    gates: int = 0  # a column of the projection, as are the next two
    strengths: int = 0
    steps: int = 0
    rates: int = 0
    step_biases: int = 0
    norm: int = 0


def records(kind: Any, items: Sequence[tuple[Any, ...]]) -> Array:
    """`kind` is the items' NamedTuple class. Its fields are integers and floats."""
    return np.array(items, list(kind.__annotations__.items()))
