"""Runs any stock decoder on any device, with attention in plain torch."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike

from castwell.models.arrays import Logits, TokenIds
from castwell.models.runners.capabilities import ACCELERATOR_LIMITS, CPU_LIMITS
from castwell.models.runners.lora import Adapter, StockAdapters
from castwell.models.runners.protocol import (
    PAGE_TOKENS,
    CacheLayout,
    CacheSize,
    Chunk,
    Copy,
    pack_rows,
)
from castwell.models.runners.stock import Attention, attend_causally, stock_logits
from castwell.models.runners.tensor_cache import LayerCache, TensorCache
from castwell.models.runners.tensors import fetch_logits


class PortableRunner:
    name = "portable"

    def __init__(self, model: Any, adapters: list[Adapter]) -> None:
        self._model = model
        self._adapters = StockAdapters(model, adapters)
        self._device = model.device
        self._cache = TensorCache(model)
        self.layout = CacheLayout(self._cache.page_bytes())
        self.limits = CPU_LIMITS if self._device.type == "cpu" else ACCELERATOR_LIMITS
        self.needs_profile_run: bool = self._device.type == "cuda"
        self.all_logits = torch.empty(0)

    def device_sampler(self) -> None:
        return None

    def allocate(self, size: CacheSize) -> None:
        self._cache.allocate(size.pages)

    def copy(self, copy: Copy) -> None:
        self._cache.copy_page(copy.source, copy.target)

    @torch.inference_mode()
    def run(self, chunks: list[Chunk]) -> None:
        rows = pack_rows(chunks)
        batch = _Batch(
            cache=self._cache,
            slots=self._tensor(rows.slots()),
            chunk_rows=[len(chunk.tokens) for chunk in chunks],
            contexts=[self._context_slots(chunk) for chunk in chunks],
        )
        tokens = self._tensor(rows.tokens)
        positions = self._tensor(rows.positions)
        outputs = self._tensor(rows.outputs)
        with self._adapters.applied(self._tensor(rows.adapters), outputs):
            logits = stock_logits(self._model, tokens, positions, outputs, batch.attend)
        self.all_logits = logits.float()

    def logits(self, output: int, tokens: TokenIds | None) -> Logits:
        return fetch_logits(self.all_logits[output], tokens)

    def _context_slots(self, chunk: Chunk) -> torch.Tensor:
        page_starts = np.array(chunk.pages) * PAGE_TOKENS
        slots = (page_starts[:, None] + np.arange(PAGE_TOKENS)).ravel()
        return self._tensor(slots[: chunk.position + len(chunk.tokens)])

    def _tensor(self, numbers: ArrayLike) -> torch.Tensor:
        return torch.tensor(numbers, dtype=torch.long, device=self._device)


class _Batch(NamedTuple):
    cache: TensorCache
    slots: torch.Tensor  # where each row's key and value go
    chunk_rows: list[int]
    contexts: list[torch.Tensor]  # for each chunk, the slots of all its sequence's tokens

    def attend(
        self, attention: Attention, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor
    ) -> torch.Tensor:
        cache = self.cache.layers[attention.layer]
        cache.write(self.slots, keys, values)
        by_chunk = queries.transpose(0, 1).split_with_sizes(self.chunk_rows, dim=1)
        results = [
            _attend_chunk(attention, chunk_queries[None], cache, context)
            for chunk_queries, context in zip(by_chunk, self.contexts, strict=True)
        ]
        return torch.cat(results, dim=2)[0].transpose(0, 1).contiguous()


def _attend_chunk(
    attention: Attention, queries: torch.Tensor, cache: LayerCache, context: torch.Tensor
) -> torch.Tensor:
    """The queries, like the result, are [1, head, row, size]. They are the context's last."""
    if attention.window:
        context = context[-(attention.window + queries.shape[2] - 1) :]
    keys = cache.keys[context].transpose(0, 1)[None]
    values = cache.values[context].transpose(0, 1)[None]
    return attend_causally(attention, queries, keys, values)
