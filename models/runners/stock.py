"""Runs a stock transformers decoder on a packed batch, by standing in for its attention function."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from transformers import AttentionInterface

from castwell.models.errors import StartError

_NAME = "castwell_paged"


class Attention(NamedTuple):
    layer: int
    scale: float
    window: int = 0  # 0 for none, here and below
    soft_cap: float = 0.0


# Takes queries, keys and values, and gives the result, all as [row, head, size].
Attend = Callable[[Attention, torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


def stock_logits(
    model: Any,
    tokens: torch.Tensor,
    positions: torch.Tensor,
    outputs: torch.Tensor | None,
    attend: Attend,
) -> torch.Tensor:
    """`outputs` are the rows whose logits are wanted, or None for all."""
    own = model.config._attn_implementation
    model.config._attn_implementation = _NAME
    try:
        keep = 0 if outputs is None else outputs
        result = model(
            tokens[None],
            position_ids=positions[None],
            logits_to_keep=keep,
            use_cache=False,
            attend=attend,
        )
    finally:
        model.config._attn_implementation = own
    logits: torch.Tensor = result.logits[0]
    return logits


def _attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    _mask: object,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    if "attend" not in options or options.get("s_aux") is not None:
        raise StartError(
            f"{type(module).__name__} is not supported: Castwell lacks its kind of attention"
        )
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    attention = Attention(
        module.layer_idx, scale, options.get("sliding_window") or 0, options.get("softcap") or 0.0
    )
    return options["attend"](attention, *(part[0].transpose(0, 1) for part in (query, key, value)))[
        None
    ], None


AttentionInterface.register(_NAME, _attention)
