"""Runs a stock mixture of experts in a way that a graph can capture.

Before sm_90, torch's grouped product reads the size of each group on the host.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import triton
from transformers.integrations.moe import ExpertsInterface

from castwell.models.runners.cuda.experts_kernel import multiply_by_experts

_IMPLEMENTATION = "castwell_experts"
_ROWS = 32
_COLUMNS = 64
_DEPTH_BYTES = 256


@contextmanager
def own_experts(model: Any) -> Iterator[None]:
    """A quantised checkpoint's experts keep their library's kernels."""
    config = model.config.get_text_config()
    stock_implementation = config._experts_implementation
    if not getattr(model.config, "quantization_config", None):
        config._experts_implementation = _IMPLEMENTATION
    try:
        yield
    finally:
        config._experts_implementation = stock_implementation


def _experts_forward(
    module: Any, rows: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
) -> torch.Tensor:
    """The last two have each row's experts and their shares, under transformers' names."""
    experts, order = top_k_index.flatten().sort()
    numbers = torch.arange(len(module.down_proj) + 1, device=rows.device)
    starts = torch.searchsorted(experts, numbers, out_int32=True)

    def project(name: str, inputs: torch.Tensor) -> torch.Tensor:
        weights = getattr(module, name)
        out = _multiply(inputs, weights if module.is_transposed else weights.mT, starts)
        if module.has_bias:
            out += getattr(module, f"{name}_bias")[experts]
        return out

    inputs = rows[order // top_k_index.shape[1]]
    if module.has_gate:
        hidden = module._apply_gate(project("gate_up_proj", inputs))
    else:
        hidden = module.act_fn(project("up_proj", inputs))
    results = project("down_proj", hidden)
    if module.has_post_expert_norm:
        results = module._apply_post_expert_norm(results, experts)
    by_row = torch.empty_like(results).index_copy_(0, order, results).view(*top_k_index.shape, -1)
    return (by_row * top_k_weights[:, :, None]).sum(1).to(rows.dtype)


def _multiply(rows: torch.Tensor, weights: torch.Tensor, starts: torch.Tensor) -> torch.Tensor:
    """The weights are [expert, input, output]."""
    experts, inputs, outputs = weights.shape
    out = weights.new_empty((len(rows), outputs))
    multiply_by_experts[experts, triton.cdiv(outputs, _COLUMNS)](
        rows.to(weights.dtype).contiguous(),
        weights,
        starts,
        out,
        INPUTS=inputs,
        OUTPUTS=outputs,
        INPUT_STRIDE=weights.stride(1),
        OUTPUT_STRIDE=weights.stride(2),
        ROWS=_ROWS,
        COLUMNS=_COLUMNS,
        DEPTH=_DEPTH_BYTES // weights.itemsize,
    )
    return out


ExpertsInterface.register(_IMPLEMENTATION, _experts_forward)
