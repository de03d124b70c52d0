"""A Llama-style decoder in ten kernels a layer. The stock modules launch several times as many."""

from typing import Any, NamedTuple

import torch
import triton
from torch.nn.functional import linear

from castwell.models.runners import llama
from castwell.models.runners.cuda import kernels
from castwell.models.runners.cuda.attention import Batch, paged_attention
from castwell.models.runners.stock import Attention

_GATE_BLOCK = 1024


class _Layer(NamedTuple):
    stock: Any
    qkv: torch.Tensor
    qkv_bias: torch.Tensor | None
    head_gains: torch.Tensor | None
    gate_and_up: torch.Tensor


def can_fuse(model: Any, context: int) -> bool:
    if not llama.is_llama_style(model, context):
        return False
    attention = model.model.layers[0].self_attn
    return attention.head_dim.bit_count() == 1 and not llama.is_int8(attention.q_proj.weight)


def _joined(*parameters: torch.Tensor) -> torch.Tensor:
    """The stock modules keep working, on views of the result, so no weight is held twice."""
    joined = torch.cat(parameters)
    for parameter, view in zip(
        parameters, joined.split_with_sizes([len(p) for p in parameters]), strict=True
    ):
        parameter.data = view
    return joined


class FusedDecoder:
    @torch.no_grad()
    def __init__(self, model: Any, context: int) -> None:
        self._decoder, self._config = model.model, model.config
        self._rotations = llama.rotations(model, context)
        self._layers = []
        for layer in model.model.layers:
            attention, mlp = layer.self_attn, layer.mlp
            projections = attention.q_proj, attention.k_proj, attention.v_proj
            bias = (
                None if attention.q_proj.bias is None else _joined(*(p.bias for p in projections))
            )
            gains = llama.head_gains(attention)
            qkv, gate_and_up = (
                _joined(*(p.weight for p in projections)),
                _joined(mlp.gate_proj.weight, mlp.up_proj.weight),
            )
            self._layers.append(
                _Layer(layer, qkv, bias, torch.cat(gains).float() if gains else None, gate_and_up)
            )

    def __call__(
        self, batch: Batch, cache: dict[int, tuple[torch.Tensor, torch.Tensor]]
    ) -> torch.Tensor:
        """Return the final hidden states. Nothing here waits for the device, so it can be captured in a graph."""
        config, rows = self._config, len(batch.tokens)
        heads, kv_heads, inner = (
            config.num_attention_heads,
            config.num_key_value_heads,
            config.intermediate_size,
        )
        update: torch.Tensor = self._decoder.embed_tokens(batch.tokens)
        residual = torch.zeros_like(update, dtype=torch.float32)

        def normalized(update: torch.Tensor, norm: Any) -> torch.Tensor:
            out, size = torch.empty_like(update), config.hidden_size
            padded = triton.next_power_of_2(size)
            kernels.add_and_normalize[(rows,)](
                residual, update, norm.weight, out, config.rms_norm_eps, size, padded
            )
            return out

        for number, layer in enumerate(self._layers):
            attention, (keys, values) = layer.stock.self_attn, cache[number]
            qkv = linear(normalized(update, layer.stock.input_layernorm), layer.qkv, layer.qkv_bias)
            queries = qkv.new_empty((rows, heads, attention.head_dim))
            gains = (
                self._rotations if layer.head_gains is None else layer.head_gains
            )  # unread, but must be a pointer
            kernels.place[rows, heads + kv_heads](
                *(
                    qkv,
                    batch.positions,
                    batch.slots,
                    self._rotations,
                    gains,
                    queries,
                    keys,
                    values,
                    config.rms_norm_eps,
                ),
                *(heads, kv_heads, attention.head_dim // 2, layer.head_gains is not None),
                num_warps=1,
            )
            attended = paged_attention(
                Attention(number, attention.scaling), queries, keys, values, batch
            )
            update = attention.o_proj(attended.view(rows, -1))
            gate_and_up = linear(
                normalized(update, layer.stock.post_attention_layernorm), layer.gate_and_up
            )
            gated = gate_and_up.new_empty((rows, inner))
            kernels.gate[rows, triton.cdiv(inner, _GATE_BLOCK)](
                gate_and_up, gated, inner, _GATE_BLOCK
            )
            update = layer.stock.mlp.down_proj(gated)
        return normalized(update, self._decoder.norm)
