"""Makes a stock vision encoder faster in float32 on a CPU, with calls that torch's compiler uses.

oneDNN takes weights that were laid out beforehand, and adds the bias and applies GELU while a
result is still in registers. In torch, each of those is another trip through memory.
"""

from typing import Any

import torch
from transformers.activations import GELUTanh
from transformers.modeling_layers import GradientCheckpointingLayer

# An MLP's first layer and its activation, in SigLIP and in Qwen.
_MLP_NAMES = (("fc1", "activation_fn"), ("linear_fc1", "act_fn"))
_USUAL_ROWS = 1024


class _PackedLinear(torch.nn.Module):
    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), _USUAL_ROWS)
        self.bias = linear.bias
        self.activation: tuple[str, list[float], str] = "none", [], ""

    def forward(self, rows: torch.Tensor) -> Any:
        return torch.ops.mkldnn._linear_pointwise(rows, self.weight, self.bias, *self.activation)


def tune_for_cpu(encoder: torch.nn.Module) -> None:
    for module in list(encoder.modules()):
        if isinstance(module, GradientCheckpointingLayer):
            module.register_forward_pre_hook(_by_row)
        for name, child in module.named_children():
            if type(child) is torch.nn.Linear:
                module.add_module(name, _PackedLinear(child))
        for linear_name, activation_name in _MLP_NAMES:
            linear = getattr(module, linear_name, None)
            activation = getattr(module, activation_name, None)
            if isinstance(linear, _PackedLinear) and isinstance(activation, GELUTanh):
                linear.activation = "gelu", [], "tanh"
                module.add_module(activation_name, torch.nn.Identity())


def _by_row(_layer: torch.nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """SigLIP's residual stream starts out by column, and every norm would transpose it again."""
    return (*(stream.contiguous() for stream in inputs[:1]), *inputs[1:])
