"""Puts images into a stock multimodal model's pass, without its vision encoder."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from castwell.models.runners.images import PackedImages


@contextmanager
def images_applied(model: Any, images: PackedImages) -> Iterator[None]:
    """The outer model embeds the placeholders, and they are replaced on the way to its decoder."""
    if images.embeddings is None:
        yield
        return
    hook = partial(_replace_rows, images.rows, images.embeddings)
    with model.get_decoder().register_forward_pre_hook(hook, with_kwargs=True):
        yield


def _replace_rows(
    rows: list[int],
    embeddings: torch.Tensor,
    _decoder: torch.nn.Module,
    arguments: tuple[Any, ...],
    options: dict[str, Any],
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    hidden = options["inputs_embeds"]
    first, *deeper = embeddings.to(hidden)
    hidden[0, rows] = first
    if deeper:
        is_image = hidden.new_zeros(hidden.shape[:2], dtype=torch.bool)
        is_image[0, rows] = True
        options |= {"visual_pos_masks": is_image, "deepstack_visual_embeds": deeper}
    return arguments, options
