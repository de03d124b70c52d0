"""Runs batches through the kernels."""

from typing import Any

import numpy as np
import torch

from castwell.models.arrays import Logits, TokenIds
from castwell.models.runners.cpu import kernels
from castwell.models.runners.cpu.packing import pack, zeros
from castwell.models.runners.cpu.projection import Int8
from castwell.models.runners.cpu.simd import HAS_BFLOAT16, HAS_INT8, LANES
from castwell.models.runners.cpu.thread_pool import Team
from castwell.models.runners.cpu.tile import PANEL, TILE_ROWS
from castwell.models.runners.llama import is_int8, is_llama_style
from castwell.models.runners.protocol import PAGE_TOKENS, Chunk, pack_rows

_USUAL_WIDE_OUTPUTS = 64
_PASSES_AFTER_A_BURST = 100
_SPAN_ROWS = 2 * TILE_ROWS


def can_run(model: Any, context: int) -> bool:
    if model.device.type != "cpu" or not is_llama_style(model, context):
        return False
    config, attention = model.config, model.model.layers[0].self_attn
    return (
        (model.dtype == torch.float32 or (model.dtype == torch.bfloat16 and HAS_BFLOAT16))
        and (HAS_INT8 or not is_int8(attention.q_proj.weight))
        and not any(
            size % PANEL
            for size in (config.hidden_size, 2 * config.intermediate_size, attention.head_dim)
        )
    )


class CpuRunner:
    name = "tuned"

    def __init__(self, model: Any, context: int, threads: int) -> None:
        config, decoder = model.config, model.model
        attentions = [layer.self_attn for layer in decoder.layers]
        self._activation = np.uint16 if model.dtype == torch.bfloat16 else np.float32
        self._context, self._threads, self._team = context, threads, Team(threads)
        self._token_count = model.lm_head.out_features
        self._shape = kernels.Shape(
            layers=len(decoder.layers),
            hidden=config.hidden_size,
            intermediate=config.intermediate_size,
            heads=config.num_attention_heads,
            kv_heads=config.num_key_value_heads,
            head_size=attentions[0].head_dim,
            vocabulary=-(-self._token_count // PANEL) * PANEL,
            pages=0,
            epsilon=config.rms_norm_eps,
            scale=attentions[0].scaling,
        )
        self._weights, self._head = pack(model, context)
        self._slots: list[
            int
        ] = []  # where each output's row is among the kernel's, which has wide ones first
        self._wide_outputs = 0
        self.allocate(0)

    def page_bytes(self) -> int:
        shape = self._shape
        return (
            2
            * shape.layers
            * shape.kv_heads
            * PAGE_TOKENS
            * shape.head_size
            * np.dtype(self._activation).itemsize
        )

    def allocate(self, pages: int) -> None:
        self._shape = self._shape._replace(pages=pages)
        size = pages * self.page_bytes() // 2 // np.dtype(self._activation).itemsize
        self._cache = zeros(size, self._activation), zeros(size, self._activation)
        for half in self._cache:
            half.fill(0)  # claims the memory now, so that running short of it shows at start
        self._passes_until_release = 0
        self._make_room(1)

    def _make_room(self, rows: int) -> None:
        shape, activation, self._room = self._shape, self._activation, rows
        attention_width = shape.heads * shape.head_size
        scratch = TILE_ROWS * (-(-self._context // PANEL) * PANEL + shape.head_size + LANES) + PANEL
        scratch = -(-scratch // PANEL) * PANEL
        self._int8 = None
        if (matrices := self._weights.matrices).itemsize == 1:
            quantised = zeros(
                rows * max(shape.hidden, shape.intermediate, attention_width), np.int8
            )
            self._int8 = Int8(
                matrices.view(np.float32),
                quantised,
                zeros(rows, np.float32),
                zeros(rows, np.float32),
            )
        self._buffers = kernels.Buffers(
            *self._cache,
            residual=zeros(rows * shape.hidden, np.float32),
            picked=zeros(rows * shape.hidden, np.float32),
            normed=zeros(rows * shape.hidden, activation),
            qkv=zeros(rows * (attention_width + 2 * shape.kv_heads * shape.head_size), np.float32),
            queries=zeros(rows * attention_width, activation),
            attended=zeros(rows * attention_width, activation),
            gated=zeros(rows * shape.intermediate, activation),
            logits=zeros(rows * shape.vocabulary, np.float32),
            scratch=zeros(self._threads * scratch, np.float32).reshape(self._threads, -1),
            staging=zeros(self._threads * scratch, activation).reshape(self._threads, -1),
        )

    def _release_spare_logits(self) -> None:
        """A burst can touch a hundred megabytes of them. A new buffer takes no memory until it is touched."""
        if self._wide_outputs > _USUAL_WIDE_OUTPUTS:
            self._passes_until_release = _PASSES_AFTER_A_BURST
        elif self._passes_until_release:
            self._passes_until_release -= 1
            if not self._passes_until_release:
                self._buffers = self._buffers._replace(
                    logits=zeros(len(self._buffers.logits), np.float32)
                )

    def copy_page(self, source: int, target: int) -> None:
        for half in self._cache:
            pages = half.reshape(self._shape.layers, self._shape.pages, -1)
            for layer in pages:
                layer[target] = layer[source]

    def run(self, chunks: list[Chunk]) -> None:
        packed = pack_rows(chunks)
        if len(packed.tokens) > self._room:
            self._make_room(2 * len(packed.tokens))
        wide = {
            row
            for row, flag in zip(
                packed.outputs, (f for c in chunks for f in c.needs_all_logits), strict=True
            )
            if flag
        }
        outputs, wanted = (
            sorted(packed.outputs, key=lambda row: row not in wide),
            set(packed.outputs),
        )
        self._slots, self._wide_outputs = (
            sorted(range(len(outputs)), key=outputs.__getitem__),
            len(wide),
        )
        self._release_spare_logits()
        spans = sorted((sum(span) - 1 not in wanted, *span) for span in packed.spans(_SPAN_ROWS))
        rows = kernels.Rows(
            tokens=np.array(packed.tokens),
            positions=np.array(packed.positions),
            table_starts=np.array(packed.table_starts),
            tables=np.array(packed.tables),
            spans=np.array([span[1:] for span in spans]).ravel(),
            output_spans=sum(not unwanted for unwanted, _, _ in spans),
            outputs=np.array(outputs, np.int64),
            wide_outputs=len(wide),
        )
        self._team.run(kernels.forward, self._shape, self._weights, self._buffers, rows, self._int8)

    def logits(self, output: int, tokens: TokenIds | None) -> Logits:
        slot, shape = self._slots[output], self._shape
        if slot < self._wide_outputs:
            row = self._buffers.logits[slot * shape.vocabulary :][: self._token_count]
            return row if tokens is None else row[tokens]
        tokens = np.arange(self._token_count) if tokens is None else tokens
        logits = np.empty(len(tokens), np.float32)
        kernels.some_logits(self._head, self._buffers.normed, slot, shape.hidden, tokens, logits)
        return logits
