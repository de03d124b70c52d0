"""A Llama-style decoder in ten kernels a layer. The stock modules launch several times as many."""

from typing import Any

import torch
import triton

from castwell.models.runners import llama
from castwell.models.runners.cuda.attention import paged_attention
from castwell.models.runners.cuda.batch import Batch
from castwell.models.runners.cuda.layer_kernels import (
    add_and_rms_norm,
    rope_and_cache,
    silu_and_multiply,
)
from castwell.models.runners.cuda.linear import FORMATS, CudaLinear
from castwell.models.runners.lora import Adapter
from castwell.models.runners.stock import Attention
from castwell.models.runners.tensor_cache import LayerCache, TensorCache

_SILU_BLOCK = 1024


def can_fuse(model: Any, context: int, adapters: list[Adapter]) -> bool:
    if not llama.is_llama_style(model, context):
        return False
    decoder = llama.describe(model)
    is_power_of_two = decoder.dimensions.head_size.bit_count() == 1
    return is_power_of_two and decoder.weight_formats() <= FORMATS and decoder.takes(adapters)


class _Layer:
    def __init__(self, layer: llama.DecoderLayer, adapters: list[Adapter]) -> None:
        self.attention_norm = layer.attention_norm
        self.qkv = CudaLinear(layer.qkv, adapters)
        self.qk_norms = torch.cat(layer.qk_norms).float() if layer.qk_norms else None
        self.output = CudaLinear(layer.output, adapters)
        self.mlp_norm = layer.mlp_norm
        self.gate_up = CudaLinear(layer.gate_up, adapters)
        self.down = CudaLinear(layer.down, adapters)


class FusedDecoder:
    @torch.no_grad()
    def __init__(
        self, model: Any, cache: TensorCache, context: int, adapters: list[Adapter]
    ) -> None:
        decoder = llama.describe(model)
        self._cache = cache
        self._dimensions = decoder.dimensions
        self._embeddings = decoder.embeddings
        self._rope_cache = decoder.rope_cache(context)
        self._layers = [_Layer(layer, adapters) for layer in decoder.layers]
        self._final_norm = decoder.final_norm
        self._head = CudaLinear(decoder.head, adapters=[])

    def forward(self, batch: Batch) -> torch.Tensor:
        """Return the final hidden states."""
        update = torch.nn.functional.embedding(batch.tokens, self._embeddings)
        residual = torch.zeros_like(update, dtype=torch.float32)
        for number, layer in enumerate(self._layers):
            cache = self._cache.layers[number]
            attention = Attention(number, self._dimensions.attention_scale)
            normed = self._add_and_norm(residual, update, layer.attention_norm)
            qkv = layer.qkv(normed, batch.adapters)
            queries = self._rope_and_cache(qkv, layer.qk_norms, cache, batch)
            attended = paged_attention(attention, queries, cache, batch).flatten(1)
            update = layer.output(attended, batch.adapters)

            normed = self._add_and_norm(residual, update, layer.mlp_norm)
            gated = self._silu_and_multiply(layer.gate_up(normed, batch.adapters))
            update = layer.down(gated, batch.adapters)
        return self._add_and_norm(residual, update, self._final_norm)

    def logits_from(self, results: torch.Tensor) -> torch.Tensor:
        return self._head(results)

    def eager_logits(self, batch: Batch, outputs: torch.Tensor) -> torch.Tensor:
        return self._head(self.forward(batch)[outputs])

    def _add_and_norm(
        self, residual: torch.Tensor, update: torch.Tensor, gains: torch.Tensor
    ) -> torch.Tensor:
        rows, size = update.shape
        out = torch.empty_like(update)
        epsilon = self._dimensions.norm_epsilon
        padded_size = triton.next_power_of_2(size)
        add_and_rms_norm[(rows,)](residual, update, gains, out, epsilon, size, padded_size)
        return out

    def _rope_and_cache(
        self, qkv: torch.Tensor, qk_norms: torch.Tensor | None, cache: LayerCache, batch: Batch
    ) -> torch.Tensor:
        """Write the keys and values to the cache, and return the queries."""
        dimensions = self._dimensions
        queries = qkv.new_empty((len(qkv), dimensions.heads, dimensions.head_size))
        has_qk_norms = qk_norms is not None
        if not has_qk_norms:
            qk_norms = self._rope_cache  # unread, but must be a pointer
        rope_and_cache[len(qkv), dimensions.heads + dimensions.kv_heads](
            qkv,
            batch.positions,
            batch.slots,
            self._rope_cache,
            qk_norms,
            queries,
            cache.keys,
            cache.values,
            dimensions.norm_epsilon,
            HEADS=dimensions.heads,
            KV_HEADS=dimensions.kv_heads,
            SIZE=dimensions.head_size,
            HAS_QK_NORMS=has_qk_norms,
            num_warps=1,
        )
        return queries

    def _silu_and_multiply(self, gate_up: torch.Tensor) -> torch.Tensor:
        rows = len(gate_up)
        size = self._dimensions.intermediate
        out = gate_up.new_empty((rows, size))
        silu_and_multiply[rows, triton.cdiv(size, _SILU_BLOCK)](gate_up, out, size, _SILU_BLOCK)
        return out
