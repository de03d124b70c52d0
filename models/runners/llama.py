"""What the tuned CPU and CUDA paths both need to know of a Llama-style model."""

from typing import Any

import torch

_FAMILIES = ("llama", "mistral", "qwen2", "qwen3")


def is_llama_style(model: Any, context: int) -> bool:
    config = model.config
    if config.model_type not in _FAMILIES or getattr(config, "quantization_config", None):
        return False
    layer = model.model.layers[0]
    return (
        layer.mlp.down_proj.bias is None
        and layer.self_attn.o_proj.bias is None
        and config.hidden_act == "silu"
        and (getattr(config, "sliding_window", None) or context) >= context
    )


def is_int8(weight: Any) -> bool:
    """Whether torchao has quantised it."""
    return hasattr(weight, "qdata")


def rotations(model: Any, context: int) -> torch.Tensor:
    """For each position, RoPE's cosines and then its sines, with the model's own scaling."""
    positions = torch.arange(context, device=model.device)[None]
    cosines, sines = model.model.rotary_emb(positions.float(), positions)
    half = cosines.shape[-1] // 2
    return torch.cat([cosines[0, :, :half], sines[0, :, :half]], dim=1)


def head_gains(attention: Any) -> list[torch.Tensor]:
    """The weights of the norms on queries and on keys, if it has those."""
    return (
        [attention.q_norm.weight, attention.k_norm.weight] if hasattr(attention, "q_norm") else []
    )
