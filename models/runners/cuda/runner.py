"""Runs batches with Triton's attention, in CUDA graphs. Llama-style models get fused layers too."""

from functools import partial
from typing import Any, Protocol

import numpy as np
import torch

from castwell.models.arrays import Logits, TokenIds
from castwell.models.runners.capabilities import ACCELERATOR_LIMITS
from castwell.models.runners.cuda.attention import span_rows
from castwell.models.runners.cuda.batch import Batch, BatchLayout
from castwell.models.runners.cuda.fused_decoder import FusedDecoder, can_fuse
from castwell.models.runners.cuda.graphs import Forward, can_capture, capture
from castwell.models.runners.cuda.sampler import CudaSampler
from castwell.models.runners.cuda.stock_decoder import StockDecoder
from castwell.models.runners.lora import Adapter
from castwell.models.runners.protocol import (
    PAGE_TOKENS,
    CacheLayout,
    CacheSize,
    Chunk,
    Copy,
    PackedRows,
    pack_rows,
)
from castwell.models.runners.tensor_cache import TensorCache
from castwell.models.runners.tensors import fetch_logits, upload

# A graph has a fixed number of rows. Past the last, launching kernels is no longer what takes the
# time.
BUCKETS = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)


class _Decoder(Protocol):
    def forward(self, batch: Batch) -> torch.Tensor:
        """Return a result for every row. This is what a graph captures."""

    def logits_from(self, results: torch.Tensor) -> torch.Tensor:
        """Turn some rows of that into logits."""

    def eager_logits(self, batch: Batch, outputs: torch.Tensor) -> torch.Tensor:
        """Do both for a batch that no graph takes."""


class CudaRunner:
    name = "tuned"
    limits = ACCELERATOR_LIMITS
    needs_profile_run = True

    def __init__(self, model: Any, context: int, adapters: list[Adapter]) -> None:
        self._device = model.device
        self._cache = TensorCache(model)
        self.layout = CacheLayout(self._cache.page_bytes())
        self._decoder: _Decoder
        if can_fuse(model, context, adapters):
            self._decoder = FusedDecoder(model, self._cache, context, adapters)
        else:
            self._decoder = StockDecoder(model, self._cache, BUCKETS[-1], adapters)

        heads = model.config.get_text_config().num_attention_heads
        first_layer = next(iter(self._cache.layers.values()))
        self._span_rows = span_rows(heads // first_layer.keys.shape[1])
        # Every graph reads its batch from this one buffer, laid out for its own number of rows.
        size = _bucket_layout(BUCKETS[-1]).max_size(context)
        self._graph_input = torch.zeros(size, dtype=torch.int32, device=self._device)
        self._graphs: dict[int, Forward] = {}  # by bucket
        self._spare_slot = 0  # where rows of padding write
        self.all_logits = torch.empty(0)

    def device_sampler(self) -> CudaSampler:
        return CudaSampler(self)

    @torch.inference_mode()
    def allocate(self, size: CacheSize) -> None:
        self._graphs.clear()  # they point into the old cache
        self._cache.allocate(size.pages + 1)
        self._spare_slot = size.pages * PAGE_TOKENS
        memory_pool = None
        if self._device.type == "cuda":
            memory_pool = torch.cuda.graph_pool_handle()
        for bucket in reversed(BUCKETS):  # the largest first, so that the others fit in its memory
            self._fill_graph_input(pack_rows([]), bucket)
            forward = partial(self._decoder.forward, _bucket_layout(bucket).view(self._graph_input))
            if memory_pool is None:  # Triton's interpreter has no graphs
                self._graphs[bucket] = forward
            elif can_capture(forward):
                self._graphs[bucket] = capture(forward, memory_pool)

    def copy(self, copy: Copy) -> None:
        self._cache.copy_page(copy.source, copy.target)

    @torch.inference_mode()
    def run(self, chunks: list[Chunk]) -> None:
        packed = pack_rows(chunks)
        rows = len(packed.tokens)
        outputs = upload(np.array(packed.outputs, np.int64), self._device)
        bucket = min((size for size in self._graphs if size >= rows), default=None)
        if bucket is None:
            layout = BatchLayout(rows, spans=len(packed.spans(self._span_rows)))
            logits = self._decoder.eager_logits(layout.view(self._upload(packed, layout)), outputs)
        else:
            self._fill_graph_input(packed, bucket)
            results = self._graphs[bucket]()
            logits = self._decoder.logits_from(results[outputs])
        self.all_logits = logits.float()

    def logits(self, output: int, tokens: TokenIds | None) -> Logits:
        return fetch_logits(self.all_logits[output], tokens)

    def _upload(self, packed: PackedRows, layout: BatchLayout) -> torch.Tensor:
        return upload(layout.encode(packed, self._span_rows, self._spare_slot), self._device)

    def _fill_graph_input(self, packed: PackedRows, bucket: int) -> None:
        numbers = self._upload(packed, _bucket_layout(bucket))
        self._graph_input[: len(numbers)] = numbers


def _bucket_layout(bucket: int) -> BatchLayout:
    """At worst, each row is a span of its own."""
    return BatchLayout(rows=bucket, spans=bucket)
