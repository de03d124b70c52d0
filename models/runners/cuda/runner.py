"""Runs batches with Triton's attention, in CUDA graphs. Llama-style models get fused layers too."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from castwell.models.runners.cuda.attention import Batch, paged_attention, span_rows
from castwell.models.runners.cuda.decoder import FusedDecoder, can_fuse
from castwell.models.runners.portable import PortableRunner
from castwell.models.runners.protocol import PAGE_TOKENS, Chunk, PackedRows, pack_rows, pages_for
from castwell.models.runners.stock import Attention, stock_logits
from castwell.models.runners.tensors import upload

# A graph has a fixed number of rows. Past the last, launching kernels is no longer what takes the time.
BUCKETS = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)


class GpuRunner(PortableRunner):
    name = "tuned"

    def __init__(self, model: Any, context: int) -> None:
        super().__init__(model)
        self._decoder = FusedDecoder(model, context) if can_fuse(model, context) else None
        kv_heads = next(iter(self._cache.values()))[0].shape[1]
        self._span_rows = span_rows(model.config.get_text_config().num_attention_heads // kv_heads)
        # Every graph reads its batch from this one buffer, laid out for its own number of rows.
        self._static = torch.zeros(
            BUCKETS[-1] * (7 + pages_for(context)), dtype=torch.int32, device=self._device
        )
        head, rows = model.get_output_embeddings(), 0 if self._decoder else BUCKETS[-1]
        self._static_logits: torch.Tensor = head.weight.new_empty((rows, head.out_features))
        self._graphs: dict[int, Callable[[], torch.Tensor]] = {}
        self._spare_slot = 0

    @torch.inference_mode()
    def allocate(self, pages: int) -> None:
        self._graphs.clear()  # they point into the old cache
        super().allocate(pages + 1)
        self._spare_slot = pages * PAGE_TOKENS
        pool = torch.cuda.graph_pool_handle() if self._device.type == "cuda" else None
        for rows in reversed(BUCKETS):  # the largest first, so that the others fit in its memory
            self._load_static(self._numbers(pack_rows([]), rows, rows))
            forward = partial(
                self._decoder or self._every_logit, _batch(self._static, rows, rows), self._cache
            )
            if pool is None:
                self._graphs[rows] = forward
            elif _never_waits(forward):
                self._graphs[rows] = _captured(forward, pool)

    def _every_logit(self, batch: Batch, _: object) -> torch.Tensor:
        """A stock model does not stop short of its head. All graphs write to one buffer, as logits are large."""
        return self._static_logits[: len(batch.tokens)].copy_(self._stock_logits(batch, None))

    def _stock_logits(self, batch: Batch, outputs: torch.Tensor | None) -> torch.Tensor:
        attend = partial(self._attend_paged, batch)
        return stock_logits(
            self._model, batch.tokens.long(), batch.positions.long(), outputs, attend
        )

    def _numbers(self, packed: PackedRows, rows: int, spans: int | None) -> Any:
        """Write a batch as one array, padded to a number of rows and, if that is given, of spans."""
        padding = rows - len(packed.tokens)
        described = [
            number
            for first, count in packed.spans(self._span_rows)
            for number in (first, count, packed.positions[first], packed.table_starts[first])
        ]
        described += [0] * (4 * (spans or 0) - len(described))
        by_row = (packed.tokens, 0), (packed.positions, 0), (packed.slots(), self._spare_slot)
        parts = [
            *(numbers + [filler] * padding for numbers, filler in by_row),
            described,
            packed.tables,
        ]
        return np.concatenate([np.array(part, np.int32) for part in parts])

    def _load_static(self, numbers: Any) -> None:
        self._static[: len(numbers)] = upload(numbers, self._device)

    @torch.inference_mode()
    def run(self, chunks: list[Chunk]) -> None:
        packed = pack_rows(chunks)
        rows, outputs = len(packed.tokens), upload(np.array(packed.outputs, np.int64), self._device)
        if bucket := min((size for size in self._graphs if size >= rows), default=0):
            self._load_static(self._numbers(packed, bucket, bucket))
            result = self._graphs[bucket]()[outputs]
        else:
            numbers = upload(self._numbers(packed, rows, None), self._device)
            batch = _batch(numbers, rows, len(packed.spans(self._span_rows)))
            result = (
                self._decoder(batch, self._cache)[outputs]
                if self._decoder
                else self._stock_logits(batch, outputs)
            )
        self.all_logits = (self._model.lm_head(result) if self._decoder else result).float()

    def _attend_paged(
        self,
        batch: Batch,
        attention: Attention,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
    ) -> torch.Tensor:
        self._store(attention.layer, batch.slots, key, value)
        return paged_attention(attention, query, *self._cache[attention.layer], batch)


def _batch(numbers: torch.Tensor, rows: int, spans: int) -> Batch:
    return Batch(
        *numbers.split_with_sizes(
            [rows, rows, rows, 4 * spans, len(numbers) - 3 * rows - 4 * spans]
        )
    )


def _never_waits(forward: Callable[[], torch.Tensor]) -> bool:
    """Some stock modules read a result on the host, which a graph cannot do."""
    forward()  # compiles the kernels, which cannot happen during capture either
    torch.cuda.set_sync_debug_mode("error")
    try:
        forward()
    except RuntimeError:
        return False
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return True


def _captured(forward: Callable[[], torch.Tensor], pool: Any) -> Callable[[], torch.Tensor]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool):
        result = forward()

    def replay() -> torch.Tensor:
        graph.replay()
        return result

    return replay
