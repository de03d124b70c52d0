"""Runs a stock transformers decoder on a packed batch, by standing in for its attention."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from castwell.models.errors import StartError

IMPLEMENTATION = "castwell_paged"
_KEEP_ALL_LOGITS = 0  # as `logits_to_keep`


class Attention(NamedTuple):
    """How one layer attends."""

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
    own_implementation = model.config._attn_implementation
    model.config._attn_implementation = IMPLEMENTATION
    try:
        result = model(
            tokens[None],
            position_ids=positions[None],
            logits_to_keep=_KEEP_ALL_LOGITS if outputs is None else outputs,
            use_cache=False,
            attend=attend,
        )
    finally:
        model.config._attn_implementation = own_implementation
    logits: torch.Tensor = result.logits[0]
    return logits


def attend_causally(
    attention: Attention, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor
) -> torch.Tensor:
    """All are [1, head, row, size], as is the result. The queries are those of the last keys."""
    _, scale, window, soft_cap = attention
    rows = queries.shape[2]
    earlier = keys.shape[2] - rows
    visible = queries.new_ones(rows, earlier + rows, dtype=torch.bool).tril(earlier)
    if window:
        visible = visible.triu(earlier - window + 1)
    if not soft_cap:
        return scaled_dot_product_attention(
            queries, keys, values, visible, scale=scale, enable_gqa=True
        )

    group = queries.shape[1] // keys.shape[1]
    scores = queries @ keys.repeat_interleave(group, 1).mT
    scores = torch.tanh(scores * (scale / soft_cap)) * soft_cap
    shares = scores.masked_fill(~visible, -torch.inf).softmax(-1, dtype=torch.float32)
    return shares.to(queries.dtype) @ values.repeat_interleave(group, 1)


def _attention_forward(
    module: Any,
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    _mask: object,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """transformers passes [1, head, row, size], and expects [1, row, head, size] and no weights."""
    has_sinks = options.get("s_aux") is not None
    if "attend" not in options or has_sinks:
        name = type(module).__name__
        raise StartError(f"{name} is not supported: Castwell lacks its kind of attention")
    attention = Attention(
        layer=module.layer_idx,
        scale=options.get("scaling") or queries.shape[-1] ** -0.5,
        window=options.get("sliding_window") or 0,
        soft_cap=options.get("softcap") or 0.0,
    )
    by_row = [tensor[0].transpose(0, 1) for tensor in (queries, keys, values)]
    attended = options["attend"](attention, *by_row)
    return attended[None], None


AttentionInterface.register(IMPLEMENTATION, _attention_forward)
