"""The forward pass of a Llama-style decoder over a packed batch.

Every thread runs all of it. Each step that takes `thread` does that thread's part of the work and
ends with a barrier.
"""

from typing import NamedTuple

from castwell.models.jit import kernel, subroutine
from castwell.models.runners.cpu.attention import attend
from castwell.models.runners.cpu.batch import PassState
from castwell.models.runners.cpu.features import LANES
from castwell.models.runners.cpu.linear import PackedLinear, apply_gated_linear, apply_linear
from castwell.models.runners.cpu.norms import rms_norm_rows
from castwell.models.runners.cpu.rope import rope_and_cache
from castwell.models.runners.cpu.simd import Array, filled, fma, load, reduce_sum, store
from castwell.models.runners.cpu.thread_pool import Thread, barrier


class Weights(NamedTuple):
    """The parts of `llama.Decoder`, with its layers stacked."""

    embeddings: Array
    rope_cache: Array
    attention_norms: Array
    qkv: PackedLinear
    qk_norms: Array
    output: PackedLinear
    mlp_norms: Array
    gate_up: PackedLinear
    down: PackedLinear
    final_norm: Array
    head: PackedLinear
    head_rows: Array  # the head again, as [token, feature], for when few logits are wanted


@kernel
def forward(thread: Thread, weights: Weights, state: PassState) -> None:
    """Fill the cache for every row. Leave the outputs' final hidden states in `buffers.normed`."""
    dimensions, batch, _, buffers, workspace = state
    epsilon = dimensions.norm_epsilon
    rows = len(batch.tokens)
    residual = buffers.residual[:rows]
    normed = buffers.normed[:rows]
    attended = buffers.attended[:rows]
    gated = buffers.gated[:rows]
    adapters = batch.adapters

    _gather(thread, weights.embeddings, batch.tokens, residual)
    for layer in range(dimensions.layers):
        rms_norm_rows(thread, residual, weights.attention_norms[layer], epsilon, normed)
        apply_linear(thread, weights.qkv, layer, normed, adapters, buffers.qkv, False, workspace)
        rope_and_cache(thread, state, layer, weights.qk_norms[layer], weights.rope_cache)
        attend(thread, state, layer)
        if layer == dimensions.layers - 1:  # only rows whose logits are wanted need the rest
            rows = len(batch.outputs)
            _gather(thread, residual, batch.outputs, buffers.output_residual)
            _gather(thread, attended, batch.outputs, buffers.queries)  # which is free by now
            residual = buffers.output_residual[:rows]
            attended = buffers.queries[:rows]
            normed = normed[:rows]
            gated = gated[:rows]
            adapters = batch.output_adapters
        apply_linear(thread, weights.output, layer, attended, adapters, residual, True, workspace)

        rms_norm_rows(thread, residual, weights.mlp_norms[layer], epsilon, normed)
        apply_gated_linear(thread, weights.gate_up, layer, normed, adapters, gated, workspace)
        apply_linear(thread, weights.down, layer, gated, adapters, residual, True, workspace)

    rms_norm_rows(thread, residual, weights.final_norm, epsilon, normed)
    full_outputs = normed[: batch.full_outputs]
    apply_linear(thread, weights.head, 0, full_outputs, adapters, buffers.logits, False, workspace)


@kernel
def some_logits(head_rows: Array, hidden_state: Array, tokens: Array, out: Array) -> None:
    for number in range(len(tokens)):
        head_row = head_rows[tokens[number]]
        products = filled(0.0)
        for index in range(0, len(hidden_state), LANES):
            products = fma(load(head_row, index), load(hidden_state, index), products)
        out[number] = reduce_sum(products)


@subroutine
def _gather(thread: Thread, source: Array, picks: Array, out: Array) -> None:
    for row in thread.part_of(len(picks)):
        for index in range(0, source.shape[1], LANES):
            store(out[row], index, load(source[picks[row]], index))
    barrier(thread)
