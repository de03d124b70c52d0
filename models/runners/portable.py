"""Runs any stock decoder on any device, with attention and recurrence in plain torch."""

from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from castwell.models.arrays import Logits, TokenIds
from castwell.models.runners.capabilities import ACCELERATOR_LIMITS, CPU_LIMITS
from castwell.models.runners.images import PackedImages, pack_images
from castwell.models.runners.lora import Adapter, StockAdapters
from castwell.models.runners.protocol import (
    PAGE_TOKENS,
    CacheSize,
    Chunk,
    Copy,
    PackedRows,
    Store,
    pack_rows,
)
from castwell.models.runners.recurrent_state import recur_in_slots
from castwell.models.runners.stock import Attention, StockModel
from castwell.models.runners.stock_images import images_applied
from castwell.models.runners.tensor_cache import TensorCache
from castwell.models.runners.tensors import fetch_logits
from castwell.models.runners.torch_attention import attend_causally, first_visible


class PortableRunner:
    name = "portable"

    def __init__(self, model: Any, adapters: list[Adapter], context: int | None = None) -> None:
        self._model = model
        self._stock = StockModel(model, context)
        self._adapters = StockAdapters(model, adapters)
        self._device = model.device
        self._cache = TensorCache.of(self._stock)
        self.layout = self._cache.layout
        self.limits = CPU_LIMITS if self._device.type == "cpu" else ACCELERATOR_LIMITS
        self.needs_profile_run: bool = self._device.type == "cuda"
        self.all_logits = torch.empty(0)

    def device_sampler(self) -> None:
        return None

    def allocate(self, size: CacheSize) -> None:
        self._cache.allocate(size)

    def copy(self, copy: Copy) -> None:
        self._cache.copy(copy)

    @torch.inference_mode()
    def run(self, chunks: list[Chunk]) -> None:
        rows = pack_rows(chunks)
        images = pack_images(chunks, rows)
        attend = _Batch(self._cache, chunks, rows, images, self._device).attend
        recur = partial(recur_in_slots, self._cache.states, chunks)
        tokens = _tensor(rows.tokens, self._device)
        positions = _tensor(rows.positions, self._device)
        if any(chunk.images and chunk.images.rope_positions is not None for chunk in chunks):
            positions = _tensor(images.rope_positions, self._device)
        outputs = _tensor(rows.outputs, self._device)
        adapters = _tensor(rows.adapters, self._device)
        with self._adapters.applied(adapters, outputs), images_applied(self._model, images):
            logits = self._stock.logits(tokens, positions, outputs, attend, recur)
        self.all_logits = logits.float()

    def logits(self, output: int, tokens: TokenIds | None) -> Logits:
        return fetch_logits(self.all_logits[output], tokens)


class _Batch:
    def __init__(
        self,
        cache: TensorCache,
        chunks: list[Chunk],
        rows: PackedRows,
        images: PackedImages,
        device: torch.device,
    ) -> None:
        self._cache = cache
        self._chunks = chunks
        self._chunk_rows = [len(chunk.tokens) for chunk in chunks]
        ahead = np.subtract(images.last_visible, rows.positions)
        self._ahead = _tensor(ahead, device).split_with_sizes(self._chunk_rows)
        self._slots = {}  # where each row's key and value go
        self._contexts = {}  # for each chunk, the slots of all its sequence's tokens
        for store in {layer.store for layer in cache.layers.values()}:
            self._slots[store] = _tensor(rows.slots(store), device)
            self._contexts[store] = [_tensor(_context(chunk, store), device) for chunk in chunks]

    def attend(
        self, attention: Attention, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor
    ) -> torch.Tensor:
        cache = self._cache.layers[attention.layer]
        if not attention.shares_keys:
            cache.write(self._slots[cache.store], keys, values)
        by_chunk = queries.split_with_sizes(self._chunk_rows)
        results = []
        for number, chunk in enumerate(self._chunks):
            slots = self._contexts[cache.store][number][first_visible(attention, chunk.position) :]
            inputs = by_chunk[number], cache.keys[slots], cache.values[slots]
            results.append(attend_causally(attention, *inputs, self._ahead[number]))
        return torch.cat(results)


def _context(chunk: Chunk, store: Store) -> NDArray[np.int64]:
    """The slots that the window has left behind are no longer valid."""
    pages = chunk.pages
    if store is Store.WINDOW_PAGES:
        pages = chunk.window_pages or pages
    page_starts = np.array(pages) * PAGE_TOKENS
    slots: NDArray[np.int64] = (page_starts[:, None] + np.arange(PAGE_TOKENS)).ravel()
    return slots[: chunk.position + len(chunk.tokens)]


def _tensor(numbers: ArrayLike, device: torch.device) -> torch.Tensor:
    return torch.tensor(numbers, dtype=torch.long, device=device)
