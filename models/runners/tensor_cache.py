"""The cache in torch tensors, as the portable and CUDA runners hold it."""

from collections.abc import Hashable
from typing import NamedTuple

import torch

from castwell.models.runners.protocol import PAGE_TOKENS, CacheLayout, CacheSize, Copy, Store
from castwell.models.runners.recurrent_state import States, empty_slot
from castwell.models.runners.stock import StockModel


class LayerCache(NamedTuple):
    """Both are [slot, head, size]. A page is PAGE_TOKENS successive slots."""

    keys: torch.Tensor
    values: torch.Tensor
    store: Store = Store.PAGES

    def write(self, slots: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> None:
        self.keys[slots] = keys
        self.values[slots] = values


class TensorCache:
    """Until `allocate`, it has one item of each store."""

    def __init__(self) -> None:
        self.layers: dict[int, LayerCache] = {}
        self.states: States = {}
        self._window = 0

    @classmethod
    def of(cls, stock: StockModel) -> TensorCache:
        cache = cls()
        for attention, _, keys, values in stock.attentions.values():
            if not attention.shares_keys:
                cache.add_layer(attention.layer, attention.window, keys, values)
        for sample in stock.recurrences:
            for name, tensor in empty_slot(sample).items():
                cache.add_state(name, tensor)
        return cache

    def add_layer(self, layer: int, window: int, keys: torch.Tensor, values: torch.Tensor) -> None:
        """It is for keys and values like these, which are [row, head, size]."""
        store = Store.WINDOW_PAGES if window else Store.PAGES
        self.layers[layer] = _empty_layer(LayerCache(keys, values, store), pages=1)
        self._window = max(self._window, window)

    def add_state(self, name: Hashable, like: torch.Tensor) -> None:
        """Each slot gets a tensor like this one."""
        self.states[name] = _zeros(like[None], 1)

    @property
    def layout(self) -> CacheLayout:
        return CacheLayout(
            page_bytes=self._item_bytes(Store.PAGES),
            window_page_bytes=self._item_bytes(Store.WINDOW_PAGES),
            state_bytes=self._item_bytes(Store.STATES),
            window=self._window,
        )

    def allocate(self, size: CacheSize) -> None:
        for number, layer in self.layers.items():
            pages = size.pages if layer.store is Store.PAGES else size.window_pages
            self.layers[number] = _empty_layer(layer, pages)
        for name, tensor in self.states.items():
            self.states[name] = _zeros(tensor, size.states)

    @torch.inference_mode()
    def copy(self, copy: Copy) -> None:
        tensors = self._by_item(copy.store)
        if tensors:  # without full attention, pages only keep count
            targets = [items[copy.target] for items in tensors]
            sources = [items[copy.source] for items in tensors]
            torch._foreach_copy_(targets, sources)

    def _item_bytes(self, store: Store) -> int:
        return sum(items.shape[1:].numel() * items.itemsize for items in self._by_item(store))

    def _by_item(self, store: Store) -> list[torch.Tensor]:
        """Return a store's tensors, with its items as their first dimension."""
        if store is Store.STATES:
            return list(self.states.values())
        layers = [layer for layer in self.layers.values() if layer.store is store]
        tensors = [tensor for layer in layers for tensor in (layer.keys, layer.values)]
        return [tensor.view(-1, PAGE_TOKENS, *tensor.shape[1:]) for tensor in tensors]


def _empty_layer(like: LayerCache, pages: int) -> LayerCache:
    slots = pages * PAGE_TOKENS
    return LayerCache(_zeros(like.keys, slots), _zeros(like.values, slots), like.store)


def _zeros(like: torch.Tensor, count: int) -> torch.Tensor:
    return like.new_zeros((count, *like.shape[1:]))
