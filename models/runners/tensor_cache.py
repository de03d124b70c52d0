"""The KV cache in torch tensors, as the portable and CUDA runners hold it."""

from typing import Any, NamedTuple

import torch

from castwell.models.errors import StartError
from castwell.models.runners.protocol import PAGE_TOKENS
from castwell.models.runners.stock import Attention, stock_logits


class LayerCache(NamedTuple):
    """Both are [slot, head, size]. A page is PAGE_TOKENS successive slots."""

    keys: torch.Tensor
    values: torch.Tensor

    def write(self, slots: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> None:
        self.keys[slots] = keys
        self.values[slots] = values


class TensorCache:
    def __init__(self, model: Any) -> None:
        """Start with one page. One token goes through the model, to show each layer's shapes."""
        self.layers: dict[int, LayerCache] = {}
        with torch.inference_mode():
            zero = torch.zeros(1, dtype=torch.long, device=model.device)
            stock_logits(model, tokens=zero, positions=zero, outputs=zero, attend=self._add_layer)
        if not self.layers:
            name = type(model).__name__
            raise StartError(f"{name} is not supported: it does not use the attention interface")

    def page_bytes(self) -> int:
        return sum(tensor[:PAGE_TOKENS].nbytes for tensor in self._tensors())

    def allocate(self, pages: int) -> None:
        for layer, (keys, values) in self.layers.items():
            self.layers[layer] = _empty_layer(keys, values, pages)

    @torch.inference_mode()
    def copy_page(self, source: int, target: int) -> None:
        by_page = [tensor.view(-1, PAGE_TOKENS, *tensor.shape[1:]) for tensor in self._tensors()]
        targets = [pages[target] for pages in by_page]
        sources = [pages[source] for pages in by_page]
        torch._foreach_copy_(targets, sources)

    def _tensors(self) -> list[torch.Tensor]:
        return [tensor for layer in self.layers.values() for tensor in layer]

    def _add_layer(
        self, attention: Attention, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor
    ) -> torch.Tensor:
        self.layers[attention.layer] = _empty_layer(keys, values, pages=1)
        rows, heads, _ = queries.shape
        return queries.new_zeros((rows, heads, values.shape[2]))


def _empty_layer(keys: torch.Tensor, values: torch.Tensor, pages: int) -> LayerCache:
    """Return a cache for keys and values like these."""
    slots = pages * PAGE_TOKENS
    return LayerCache(
        keys=keys.new_zeros((slots, *keys.shape[1:])),
        values=values.new_zeros((slots, *values.shape[1:])),
    )
