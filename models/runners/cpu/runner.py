"""Runs batches through the kernels."""

from typing import Any

import numpy as np
import torch

from castwell.models.arrays import Logits, TokenIds
from castwell.models.runners.capabilities import CPU_LIMITS
from castwell.models.runners.cpu.batch import make_batch
from castwell.models.runners.cpu.buffers import make_buffers, make_workspace, zeros
from castwell.models.runners.cpu.decoder import PassState, forward, some_logits
from castwell.models.runners.cpu.features import HAS_BFLOAT16
from castwell.models.runners.cpu.formats import FORMATS, NUMPY_TYPES
from castwell.models.runners.cpu.kv_cache import Stores
from castwell.models.runners.cpu.lora_packing import max_rank
from castwell.models.runners.cpu.packing import pack
from castwell.models.runners.cpu.planning import Plans, fits_tiles
from castwell.models.runners.cpu.thread_pool import ThreadPool
from castwell.models.runners.families import describe
from castwell.models.runners.lora import Adapter
from castwell.models.runners.protocol import MAX_OUTPUTS_WITH_STATE, CacheSize, Chunk, Copy

_USUAL_FULL_OUTPUTS = 64
_PASSES_AFTER_A_BURST = 100


def can_run(model: Any, adapters: list[Adapter]) -> bool:
    decoder = describe(model)
    if model.device.type != "cpu" or decoder is None:
        return False
    return (
        (model.dtype == torch.float32 or (model.dtype == torch.bfloat16 and HAS_BFLOAT16))
        and decoder.weight_formats() <= FORMATS.keys()
        and len({linear.format for linear in decoder.inner_linears()}) == 1
        and decoder.takes(adapters)
        and fits_tiles(decoder)
    )


class CpuRunner:
    name = "tuned"
    limits = CPU_LIMITS
    needs_profile_run = False

    def __init__(self, model: Any, context: int, threads: int, adapters: list[Adapter]) -> None:
        decoder = describe(model)
        if decoder is None:
            raise ValueError(f"the kernels do not know {type(model).__name__}")
        self._dtype = np.dtype(NUMPY_TYPES[model.dtype])  # of activations and the KV cache
        self._pool = ThreadPool(threads)
        self._plans = Plans(decoder, context)
        self._weights = pack(decoder, self._plans, adapters)
        self._stores = Stores(self._plans.attentions, self._plans.state_items, self._dtype)
        self._soft_cap = np.float32(decoder.soft_cap)
        self._image_token = decoder.per_layer_inputs.image_token if decoder.per_layer_inputs else 0
        self._max_rank = max_rank(adapters)
        self._full_outputs = 0
        self._output_rows: list[int] = []  # where the last pass left each output in the buffers
        self.layout = self._stores.layout
        self.allocate(CacheSize(0))

    def device_sampler(self) -> None:
        return None

    def allocate(self, size: CacheSize) -> None:
        self._stores.allocate(size)
        self._passes_until_release = 0
        self._make_buffers(rows=1)

    def copy(self, copy: Copy) -> None:
        self._stores.copy(copy)

    def run(self, chunks: list[Chunk]) -> None:
        batch = make_batch(chunks, self._image_token)
        if self.layout.state_bytes and batch.runs["outputs"].max() > MAX_OUTPUTS_WITH_STATE:
            raise ValueError("a chunk has more outputs than a slot can keep")
        rows = len(batch.rows.tokens)
        if rows > len(self._buffers.residual):
            self._make_buffers(2 * rows)
        self._output_rows = batch.output_order.argsort().tolist()
        self._full_outputs = batch.full_outputs
        self._release_spare_logits()
        stores = self._stores
        state = PassState(batch, stores.kv, stores.states, self._buffers, self._workspace)
        self._pool.run(forward, self._weights, state)

    def logits(self, output: int, tokens: TokenIds | None) -> Logits:
        logits = self._uncapped_logits(self._output_rows[output], tokens)
        if not self._soft_cap:
            return logits
        capped: Logits = np.tanh(logits / self._soft_cap) * self._soft_cap
        return capped

    def _uncapped_logits(self, row: int, tokens: TokenIds | None) -> Logits:
        vocabulary = self._plans.widths.vocabulary
        if row < self._full_outputs:
            all_logits = self._buffers.logits[row, :vocabulary]
            return all_logits if tokens is None else all_logits[tokens]
        if tokens is None:
            tokens = np.arange(vocabulary)
        logits = np.empty(len(tokens), np.float32)
        some_logits(self._weights.head_rows, self._buffers.normed[row], tokens, logits)
        return logits

    def _make_buffers(self, rows: int) -> None:
        widths = self._plans.widths
        scratch_items = self._plans.scratch_items(rows)
        self._buffers = make_buffers(widths, self._dtype, rows)
        self._workspace = make_workspace(
            widths, self._dtype, rows, scratch_items, self._pool.size, self._max_rank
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
