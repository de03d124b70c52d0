"""One sequence's attention, in plain torch."""

import torch
from torch.nn.functional import scaled_dot_product_attention

from castwell.models.runners.stock import Attention

_MAX_SCORES = 1 << 22  # of one head at a time, which bounds the memory for a long context


def first_visible(attention: Attention, position: int) -> int:
    """Return the position of the earliest key that a query may see."""
    if not attention.window:
        return 0
    if attention.is_chunked:
        return position - position % attention.window
    return max(position - attention.window + 1, 0)


def attend_causally(
    attention: Attention,
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    ahead: torch.Tensor | None = None,
) -> torch.Tensor:
    """All are [row, head, size], as is the result. The queries are those of the last keys.

    The keys begin at position 0, or at `first_visible`. `ahead` has the number of later rows that
    each row of a bidirectional image sees.
    """
    visible = _visible(attention, queries, keys, ahead)
    queries, keys, values = (tensor.transpose(0, 1)[None] for tensor in (queries, keys, values))
    rows = max(_MAX_SCORES // keys.shape[2], 1)
    results = [
        _attend(attention, visible[row : row + rows], queries[:, :, row : row + rows], keys, values)
        for row in range(0, len(visible), rows)
    ]
    return torch.cat(results, dim=2)[0].transpose(0, 1).contiguous()


def _attend(
    attention: Attention,
    visible: torch.Tensor,
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
) -> torch.Tensor:
    """The last three are [1, head, row, size], as is the result."""
    if not attention.soft_cap and attention.sinks is None:
        return scaled_dot_product_attention(
            queries, keys, values, visible, scale=attention.scale, enable_gqa=True
        )

    group = queries.shape[1] // keys.shape[1]
    scores = queries @ keys.repeat_interleave(group, 1).mT * attention.scale
    if attention.soft_cap:
        scores = torch.tanh(scores / attention.soft_cap) * attention.soft_cap
    scores = scores.masked_fill(~visible, -torch.inf)
    if attention.sinks is not None:
        sinks = attention.sinks.view(1, -1, 1, 1).expand(-1, -1, queries.shape[2], -1)
        scores = torch.cat([scores, sinks], dim=-1)
    shares = scores.softmax(-1, dtype=torch.float32)[..., : keys.shape[2]]
    return shares.to(queries.dtype) @ values.repeat_interleave(group, 1)


def _visible(
    attention: Attention, queries: torch.Tensor, keys: torch.Tensor, ahead: torch.Tensor | None
) -> torch.Tensor:
    """Return [query, key]."""
    key_places = torch.arange(len(keys), device=keys.device)
    query_places = key_places[len(keys) - len(queries) :, None]
    last_places = query_places
    if ahead is not None and attention.looks_ahead_in_images:
        last_places = query_places + ahead[:, None]
    visible = key_places <= last_places
    if attention.is_chunked:
        visible &= key_places >= query_places - query_places % attention.window
    elif attention.window:
        visible &= key_places > query_places - attention.window
    return visible
