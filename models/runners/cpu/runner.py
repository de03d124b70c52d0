"""Runs batches through the kernels."""

from typing import Any

import numpy as np
import torch

from castwell.models.arrays import Logits, TokenIds
from castwell.models.runners import llama
from castwell.models.runners.capabilities import CPU_LIMITS
from castwell.models.runners.cpu.batch import PassState, make_batch
from castwell.models.runners.cpu.buffers import make_buffers, make_workspace, zeros
from castwell.models.runners.cpu.decoder import forward, some_logits
from castwell.models.runners.cpu.features import HAS_BFLOAT16
from castwell.models.runners.cpu.formats import FORMATS, NUMPY_TYPES
from castwell.models.runners.cpu.kv_cache import make_cache
from castwell.models.runners.cpu.lora_packing import max_rank
from castwell.models.runners.cpu.packing import pack
from castwell.models.runners.cpu.thread_pool import ThreadPool
from castwell.models.runners.cpu.tile import PANEL
from castwell.models.runners.lora import Adapter
from castwell.models.runners.protocol import PAGE_TOKENS, CacheLayout, CacheSize, Chunk, Copy

_USUAL_FULL_OUTPUTS = 64
_PASSES_AFTER_A_BURST = 100


def can_run(model: Any, context: int, adapters: list[Adapter]) -> bool:
    if model.device.type != "cpu" or not llama.is_llama_style(model, context):
        return False
    decoder = llama.describe(model)
    dimensions = decoder.dimensions
    widths = dimensions.hidden, 2 * dimensions.intermediate, dimensions.head_size
    return (
        (model.dtype == torch.float32 or (model.dtype == torch.bfloat16 and HAS_BFLOAT16))
        and decoder.weight_formats() <= FORMATS.keys()
        and decoder.takes(adapters)
        and all(width % PANEL == 0 for width in widths)
    )


class CpuRunner:
    name = "tuned"
    limits = CPU_LIMITS
    needs_profile_run = False

    def __init__(self, model: Any, context: int, threads: int, adapters: list[Adapter]) -> None:
        decoder = llama.describe(model)
        self._dimensions = decoder.dimensions
        self._dtype = np.dtype(NUMPY_TYPES[model.dtype])  # of activations and the KV cache
        self._context = context
        self._pool = ThreadPool(threads)
        self._weights = pack(decoder, context, adapters)
        self._max_rank = max_rank(adapters)
        self._full_outputs = 0
        self._output_rows: list[int] = []  # where the last pass left each output in the buffers
        self.layout = CacheLayout(self._page_bytes())
        self.allocate(CacheSize(0))

    def device_sampler(self) -> None:
        return None

    def _page_bytes(self) -> int:
        dimensions = self._dimensions
        keys = dimensions.layers * dimensions.kv_heads * PAGE_TOKENS * dimensions.head_size
        return 2 * keys * self._dtype.itemsize

    def allocate(self, size: CacheSize) -> None:
        self._cache = make_cache(self._dimensions, self._dtype, size.pages)
        self._passes_until_release = 0
        self._make_buffers(rows=1)

    def copy(self, copy: Copy) -> None:
        for layers in self._cache:
            for pages in layers:
                pages[copy.target] = pages[copy.source]

    def run(self, chunks: list[Chunk]) -> None:
        batch = make_batch(chunks)
        if len(batch.tokens) > len(self._buffers.residual):
            self._make_buffers(2 * len(batch.tokens))
        self._output_rows = batch.outputs.argsort().tolist()
        self._full_outputs = batch.full_outputs
        self._release_spare_logits()
        state = PassState(self._dimensions, batch, self._cache, self._buffers, self._workspace)
        self._pool.run(forward, self._weights, state)

    def logits(self, output: int, tokens: TokenIds | None) -> Logits:
        row = self._output_rows[output]
        vocabulary = self._dimensions.vocabulary
        if row < self._full_outputs:
            all_logits = self._buffers.logits[row, :vocabulary]
            return all_logits if tokens is None else all_logits[tokens]
        if tokens is None:
            tokens = np.arange(vocabulary)
        logits = np.empty(len(tokens), np.float32)
        some_logits(self._weights.head_rows, self._buffers.normed[row], tokens, logits)
        return logits

    def _make_buffers(self, rows: int) -> None:
        self._buffers = make_buffers(self._dimensions, self._dtype, rows)
        self._workspace = make_workspace(
            self._dimensions, self._dtype, rows, self._context, self._pool.size, self._max_rank
        )

    def _release_spare_logits(self) -> None:
        """A burst can touch a hundred megabytes of them, so they are replaced a while after it."""
        if self._full_outputs > _USUAL_FULL_OUTPUTS:
            self._passes_until_release = _PASSES_AFTER_A_BURST
        elif self._passes_until_release:
            self._passes_until_release -= 1
            if not self._passes_until_release:
                untouched = zeros(self._buffers.logits.shape, np.float32)
                self._buffers = self._buffers._replace(logits=untouched)
