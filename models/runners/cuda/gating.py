"""Multiplies values by their gates, in an MLP and after attention."""

import torch
import triton

from castwell.models.runners.cuda.layer_kernels import multiply_by_gates
from castwell.models.runners.decoder import Activation

_BLOCK = 1024


def gated(values: torch.Tensor, gates: torch.Tensor, activation: Activation | None) -> torch.Tensor:
    """Both are [row, head, size], and may be views. A size of 1 gives a head one gate for all.

    Without an activation, the gates go through a sigmoid. The result is [row, column].
    """
    rows, heads, head_size = values.shape
    size = heads * head_size
    out = values.new_empty((rows, size))
    multiply_by_gates[rows, triton.cdiv(size, _BLOCK)](
        values,
        gates,
        out,
        ACTIVATION=activation.name if activation else "SIGMOID",
        SIZE=size,
        HEAD_SIZE=head_size,
        VALUE_STRIDE=values.stride(0),
        GATE_STRIDE=gates.stride(0),
        GATE_HEAD_STRIDE=gates.stride(1),
        GATE_SIZE=gates.shape[2],
        BLOCK=_BLOCK,
    )
    return out
