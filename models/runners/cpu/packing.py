"""Lays a decoder's weights out as the kernels read them."""

from collections.abc import Sequence

import numpy as np
import torch

from castwell.models.runners.cpu.buffers import zeros
from castwell.models.runners.cpu.decoder import Weights
from castwell.models.runners.cpu.formats import FORMATS
from castwell.models.runners.cpu.linear import PackedLinear
from castwell.models.runners.cpu.lora_packing import pack_loras
from castwell.models.runners.cpu.simd import Array
from castwell.models.runners.cpu.tile import HALF_PANEL, PANEL
from castwell.models.runners.linear import Linear, WeightFormat
from castwell.models.runners.llama import Decoder
from castwell.models.runners.lora import Adapter

_GATE_UP = 2  # its index among a layer's linear layers


@torch.no_grad()
def pack(decoder: Decoder, context: int, adapters: list[Adapter]) -> Weights:
    layers = decoder.layers
    float_type = _float_type(decoder)
    linears = [(layer.qkv, layer.output, layer.gate_up, layer.down) for layer in layers]
    qkv, output, gate_up, down = _pack_linears(linears, float_type, adapters, gated=_GATE_UP)
    [head] = _pack_linears([[decoder.head]], float_type, adapters=[])

    [head_weight] = decoder.head.weights
    head_rows = _to_array(head_weight, float_type)
    embeddings = head_rows
    if decoder.embeddings is not head_weight:
        embeddings = _to_array(decoder.embeddings, float_type)

    qk_norms = _stack([layer.qk_norms for layer in layers])
    return Weights(
        embeddings=embeddings,
        rope_cache=_to_array(decoder.rope_cache(context)),
        attention_norms=_stack([[layer.attention_norm] for layer in layers]),
        qkv=qkv,
        qk_norms=qk_norms.reshape(len(layers), -1, decoder.dimensions.head_size),
        output=output,
        mlp_norms=_stack([[layer.mlp_norm] for layer in layers]),
        gate_up=gate_up,
        down=down,
        final_norm=_to_array(decoder.final_norm),
        head=head,
        head_rows=head_rows,
    )


def _float_type(decoder: Decoder) -> torch.dtype:
    """Float matrices are stored as bfloat16 if that loses nothing."""
    matrices = {decoder.embeddings}
    for linear in decoder.linears():
        if linear.format is WeightFormat.FLOAT:
            matrices.update(linear.weights)
    for matrix in matrices:
        if matrix.dtype != torch.bfloat16 and not torch.equal(matrix, matrix.bfloat16().float()):
            return torch.float32
    return torch.bfloat16


def _pack_linears(
    layers: Sequence[Sequence[Linear]],
    float_type: torch.dtype,
    adapters: list[Adapter],
    gated: int | None = None,
) -> list[PackedLinear]:
    """Put each layer's matrices end to end in the order of their use, and layer after layer.

    `gated` is the index of the one that `apply_gated_linear` will take. Matrices are converted one
    at a time, to keep the peak memory low.
    """
    shapes = [_to_words(linear, float_type).shape for linear in layers[0]]
    sizes = [shape.numel() for shape in shapes]
    words = zeros((len(layers), sum(sizes)), np.int32)
    packed = []
    for index, linears in enumerate(zip(*layers, strict=True)):
        start = sum(sizes[:index])
        for layer, linear in enumerate(linears):
            matrix = _to_words(linear, float_type, is_gated=index == gated)
            _write_panels(matrix, words[layer, start : start + sizes[index]])

        weights = FORMATS[linears[0].format].from_words(words.ravel()[start:], float_type)
        per_word = words.itemsize // weights.panels.itemsize
        outputs, words_per_output = shapes[index]
        packed_linear = PackedLinear(
            weights=weights,
            biases=_stack([linear.biases for linear in linears]),
            panel_count=outputs // PANEL,
            panel_size=words_per_output * PANEL * per_word,
            layer_stride=sum(sizes) * per_word,
            next_size=sizes[(index + 1) % len(sizes)] * per_word,
            loras=pack_loras(linears, adapters, is_gated=index == gated),
        )
        packed.append(packed_linear)
    return packed


def _to_words(linear: Linear, float_type: torch.dtype, is_gated: bool = False) -> torch.Tensor:
    """Return a row of 32-bit words for each output, padded to whole panels."""
    parts = [FORMATS[linear.format].to_words(weight, float_type) for weight in linear.weights]
    if is_gated:
        halves = [part.view(-1, HALF_PANEL, part.shape[1]) for part in parts]
        return torch.cat(halves, dim=1).flatten(0, 1)
    outputs = sum(len(part) for part in parts)
    padding = parts[0].new_zeros((-outputs % PANEL, parts[0].shape[1]))
    return torch.cat([*parts, padding])


def _write_panels(matrix: torch.Tensor, out: Array) -> None:
    steps = matrix.shape[1]
    panels = matrix.view(-1, PANEL, steps).transpose(1, 2)
    torch.from_numpy(out).view(-1, steps, PANEL).copy_(panels)


def _stack(layers: list[list[torch.Tensor]]) -> Array:
    """Return a row for each layer, with its vectors end to end. It may have none."""
    rows = [torch.cat(vectors or [torch.empty(0)]) for vectors in layers]
    return _to_array(torch.stack(rows))


def _to_array(tensor: torch.Tensor, dtype: torch.dtype = torch.float32) -> Array:
    """Copy, so that the stock model can be freed."""
    copy = tensor.to(dtype, copy=True, memory_format=torch.contiguous_format)
    if dtype == torch.bfloat16:
        copy = copy.view(torch.uint16)
    return copy.numpy()
