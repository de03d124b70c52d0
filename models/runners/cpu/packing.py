"""Lays a decoder's weights out as the kernels read them."""

import torch

from castwell.models.runners.cpu.activations import CURVES
from castwell.models.runners.cpu.decoder import Weights
from castwell.models.runners.cpu.embedding import Embeddings
from castwell.models.runners.cpu.linear_packing import pack_linears
from castwell.models.runners.cpu.planning import Plans
from castwell.models.runners.cpu.plans import AttentionPlan, LayerPlan, RecurrencePlan, records
from castwell.models.runners.cpu.rope import Frequency
from castwell.models.runners.cpu.simd import Array
from castwell.models.runners.decoder import Decoder
from castwell.models.runners.linear import WeightFormat
from castwell.models.runners.lora import Adapter


@torch.no_grad()
def pack(decoder: Decoder, plans: Plans, adapters: list[Adapter]) -> Weights:
    float_type = _float_type(decoder)
    linears = decoder.inner_linears()
    gated = [any(linear is layer.gate_up for layer in decoder.layers) for linear in linears]
    embeddings = _embeddings(decoder, float_type)
    [head_weight] = decoder.head.weights
    head_rows = embeddings.table
    if decoder.embeddings is not head_weight:
        head_rows = _to_array(head_weight, float_type)

    frequencies = [
        Frequency(value, axis, rope.scale)
        for rope in decoder.ropes
        for value, axis in zip(rope.frequencies.tolist(), rope.axes.tolist(), strict=True)
    ]
    return Weights(
        embeddings=embeddings,
        frequencies=records(Frequency, frequencies),
        layers=records(LayerPlan, plans.layers),
        attentions=records(AttentionPlan, plans.attentions),
        recurrences=records(RecurrencePlan, plans.recurrences),
        last_cached_layer=plans.last_cached_layer,
        linears=pack_linears(linears, gated, float_type, adapters),
        vectors=plans.vectors(),
        curve=CURVES[decoder.activation],
        norm_epsilon=decoder.norm_epsilon,
        final_norm=_to_array(decoder.final_norm),
        head=pack_linears([decoder.head], [False], float_type, adapters=[]),
        head_rows=head_rows,
    )


def _embeddings(decoder: Decoder, float_type: torch.dtype) -> Embeddings:
    table = _to_array(decoder.embeddings, float_type)
    inputs = decoder.per_layer_inputs
    if inputs is None:
        nothing = _to_array(torch.empty(0))
        return Embeddings(table, decoder.embedding_scale, table[:0], 0.0, nothing, 0.0)
    return Embeddings(
        table=table,
        scale=decoder.embedding_scale,
        per_layer_table=_to_array(inputs.embeddings, float_type),
        per_layer_scale=inputs.embedding_scale,
        per_layer_norm=_to_array(inputs.norm),
        # A scale before a norm only changes how much its epsilon counts.
        per_layer_epsilon=decoder.norm_epsilon / inputs.projection_scale**2,
    )


def _float_type(decoder: Decoder) -> torch.dtype:
    """Float matrices are stored as bfloat16 if that loses nothing."""
    matrices = {decoder.embeddings}
    if decoder.per_layer_inputs:
        matrices.add(decoder.per_layer_inputs.embeddings)
    for linear in [*decoder.inner_linears(), decoder.head]:
        if linear.format is WeightFormat.FLOAT:
            matrices.update(linear.weights)
    for matrix in matrices:
        if matrix.dtype != torch.bfloat16 and not torch.equal(matrix, matrix.bfloat16().float()):
            return torch.float32
    return torch.bfloat16


def _to_array(tensor: torch.Tensor, dtype: torch.dtype = torch.float32) -> Array:
    """Copy, so that the stock model can be freed."""
    copy = tensor.to(dtype, copy=True, memory_format=torch.contiguous_format)
    if dtype == torch.bfloat16:
        copy = copy.view(torch.uint16)
    return copy.numpy()
