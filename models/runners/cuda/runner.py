"""Runs batches with Triton's kernels, in CUDA graphs. A described family gets fused layers too."""

from functools import partial
from typing import Any, Protocol

import numpy as np
import torch

from castwell.models.arrays import Logits, TokenIds
from castwell.models.runners.capabilities import ACCELERATOR_LIMITS
from castwell.models.runners.cuda.batch import Batch, BatchLayout, Pass
from castwell.models.runners.cuda.fused_decoder import FusedDecoder, can_fuse
from castwell.models.runners.cuda.graphs import Forward, can_capture, capture
from castwell.models.runners.cuda.sampler import CudaSampler
from castwell.models.runners.cuda.stock_decoder import StockDecoder
from castwell.models.runners.families import describe
from castwell.models.runners.lora import Adapter
from castwell.models.runners.protocol import CacheSize, Chunk, Copy
from castwell.models.runners.tensor_cache import TensorCache
from castwell.models.runners.tensors import fetch_logits, upload

# A graph has a fixed number of rows. Past the last, launching kernels is no longer what takes the
# time.
BUCKETS = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)


class _Decoder(Protocol):
    cache: TensorCache
    span_rows: int  # the most that all its layers take

    def forward(self, batch: Batch) -> torch.Tensor:
        """Return a result for every row. This is what a graph captures."""

    def logits_from(self, results: torch.Tensor) -> torch.Tensor:
        """Turn some rows of that into logits."""

    def eager_logits(self, batch: Batch, outputs: torch.Tensor) -> torch.Tensor:
        """Do both for a batch that no graph takes."""


class CudaRunner:
    limits = ACCELERATOR_LIMITS
    needs_profile_run = True

    def __init__(self, model: Any, context: int, adapters: list[Adapter]) -> None:
        self._device = model.device
        self._decoder = _decoder_for(model, context, adapters)
        self.name = "tuned"  # or "eager", if `allocate` can capture no graph
        self.layout = self._decoder.cache.layout
        self._size = CacheSize(0)
        # Every graph reads its batch from this one buffer, laid out for its own number of rows.
        size = self._bucket_layout(BUCKETS[-1]).max_size(context)
        self._graph_input = torch.zeros(size, dtype=torch.int32, device=self._device)
        self._graphs: dict[int, Forward] = {}  # by bucket
        self.all_logits = torch.empty(0)

    def device_sampler(self) -> CudaSampler:
        return CudaSampler(self)

    @torch.inference_mode()
    def allocate(self, size: CacheSize) -> None:
        self._graphs.clear()  # they point into the old cache
        self._size = size
        # Rows of padding write to a spare page.
        self._decoder.cache.allocate(CacheSize(size.pages + 1, size.window_pages + 1, size.states))
        self._capture_graphs()
        self.name = "tuned" if self._graphs else "eager"

    def _capture_graphs(self) -> None:
        memory_pool = None
        if self._device.type == "cuda":
            memory_pool = torch.cuda.graph_pool_handle()
        for bucket in reversed(BUCKETS):  # the largest first, so that the others fit in its memory
            self._fill_graph_input(Pass.of([]), bucket)
            batch = self._bucket_layout(bucket).view(self._graph_input)
            forward = partial(self._decoder.forward, batch)
            if memory_pool is None:  # Triton's interpreter has no graphs
                self._graphs[bucket] = forward
            elif can_capture(forward):
                self._graphs[bucket] = capture(forward, memory_pool)

    def copy(self, copy: Copy) -> None:
        self._decoder.cache.copy(copy)

    @torch.inference_mode()
    def run(self, chunks: list[Chunk]) -> None:
        given = Pass.of(chunks)
        rows = len(given.rows.tokens)
        outputs = upload(np.array(given.rows.outputs, np.int64), self._device)
        bucket = min((size for size in self._graphs if size >= rows), default=None)
        if bucket is None or given.images.rows:
            span_rows = self._decoder.span_rows
            layout = BatchLayout(rows, len(given.rows.spans(span_rows)), span_rows)
            batch = layout.view(self._upload(given, layout), eager=given)
            logits = self._decoder.eager_logits(batch, outputs)
        else:
            self._fill_graph_input(given, bucket)
            results = self._graphs[bucket]()
            logits = self._decoder.logits_from(results[outputs])
        self.all_logits = logits.float()

    def logits(self, output: int, tokens: TokenIds | None) -> Logits:
        return fetch_logits(self.all_logits[output], tokens)

    def _upload(self, given: Pass, layout: BatchLayout) -> torch.Tensor:
        return upload(layout.encode(given, self.layout, self._size), self._device)

    def _fill_graph_input(self, given: Pass, bucket: int) -> None:
        numbers = self._upload(given, self._bucket_layout(bucket))
        self._graph_input[: len(numbers)] = numbers

    def _bucket_layout(self, bucket: int) -> BatchLayout:
        """At worst, each row is a span of its own."""
        return BatchLayout(bucket, spans=bucket, span_rows=self._decoder.span_rows)


def _decoder_for(model: Any, context: int, adapters: list[Adapter]) -> _Decoder:
    decoder = describe(model)
    if decoder and can_fuse(decoder, adapters):
        return FusedDecoder(decoder, context, adapters)
    return StockDecoder(model, context, BUCKETS[-1], adapters)
