"""Lays a stock model's weights out as the kernels read them."""

import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from castwell.models.runners.cpu.kernels import Weights
from castwell.models.runners.cpu.projection import INT8_ZERO
from castwell.models.runners.cpu.simd import Array
from castwell.models.runners.cpu.tile import PANEL
from castwell.models.runners.llama import head_gains, is_int8, rotations

_NUMPY_TYPES = {torch.float32: np.float32, torch.bfloat16: np.uint16, torch.uint8: np.uint8}


def zeros(size: int, dtype: Any) -> Array:
    """Memory aligned to a page, and in huge pages where the system allows."""
    memory = mmap.mmap(
        -1, max(size * np.dtype(dtype).itemsize, 1), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    )
    if hasattr(mmap, "MADV_HUGEPAGE"):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, dtype, size)


@torch.no_grad()
def pack(model: Any, context: int) -> tuple[Weights, Array]:
    """Also return the head row by row, for when only a few logits are wanted."""
    decoder, head = model.model, model.lm_head.weight
    attentions = [layer.self_attn for layer in decoder.layers]
    plain = [weight for weight in model.parameters() if not is_int8(weight)]
    exact = model.dtype == torch.bfloat16 or all(
        torch.equal(weight, weight.bfloat16().float()) for weight in plain
    )
    stored = torch.bfloat16 if exact else torch.float32

    def words(weight: Any) -> torch.Tensor:
        if not is_int8(weight):
            return weight.to(stored).view(torch.int32)  # type: ignore[no-any-return]
        unsigned = (weight.qdata.int().clamp(min=-127) + INT8_ZERO).to(
            torch.uint8
        )  # -128 has no negation
        return torch.cat(
            [unsigned.view(torch.int32), weight.scale.float().view(torch.int32)], dim=1
        )

    def layer_matrices(layer: Any) -> Iterator[torch.Tensor]:
        attention, mlp = layer.self_attn, layer.mlp
        yield from (
            words(p.weight)
            for p in (attention.q_proj, attention.k_proj, attention.v_proj, attention.o_proj)
        )
        halves = [
            words(p.weight).view(p.out_features // (PANEL // 2), PANEL // 2, -1)
            for p in (mlp.gate_proj, mlp.up_proj)
        ]
        yield torch.cat(halves, dim=1).flatten(0, 1)
        yield words(mlp.down_proj.weight)

    layer_words = sum(matrix.numel() for matrix in layer_matrices(decoder.layers[0]))
    matrices = _panels(
        (m for layer in decoder.layers for m in layer_matrices(layer)),
        layer_words * len(decoder.layers),
    )
    padded_head = torch.nn.functional.pad(words(head), (0, 0, 0, -len(head) % PANEL))
    head_rows = _flat([head], stored)
    norms = [
        norm
        for layer in decoder.layers
        for norm in (layer.input_layernorm, layer.post_attention_layernorm)
    ]
    weights = Weights(
        embeddings=head_rows
        if decoder.embed_tokens.weight is head
        else _flat([decoder.embed_tokens.weight], stored),
        matrices=matrices.view(
            _NUMPY_TYPES[torch.uint8 if is_int8(attentions[0].q_proj.weight) else stored]
        ),
        head=_panels(iter([padded_head]), padded_head.numel()).view(_NUMPY_TYPES[stored]),
        norms=_flat([norm.weight for norm in (*norms, decoder.norm)]),
        biases=_flat(
            [
                p.bias
                for a in attentions
                for p in (a.q_proj, a.k_proj, a.v_proj)
                if p.bias is not None
            ]
        ),
        head_norms=_flat([gain for attention in attentions for gain in head_gains(attention)]),
        rotations=_flat([rotations(model, context)]),
    )
    return weights, head_rows


def _panels(matrices: Iterator[torch.Tensor], size: int) -> Array:
    """Each matrix has a row of 32-bit words for each output. They come one at a time, to keep the peak memory low."""
    packed, filled = zeros(size, np.int32), 0
    for matrix in matrices:
        target = torch.from_numpy(packed[filled : filled + matrix.numel()])
        target.view(-1, matrix.shape[1], PANEL).copy_(
            matrix.view(-1, PANEL, matrix.shape[1]).transpose(1, 2)
        )
        filled += matrix.numel()
    return packed


def _flat(tensors: list[torch.Tensor], dtype: torch.dtype = torch.float32) -> Array:
    joined = torch.cat(tensors).to(dtype).flatten() if tensors else torch.empty(0)
    return (joined.view(torch.uint16) if dtype == torch.bfloat16 else joined).numpy()
