"""The forward pass of a decoder over a packed batch.

Every thread runs all of it. Each step that takes `thread` does that thread's part of the work and
ends with a barrier.
"""

from typing import NamedTuple

from castwell.models.jit import inlined, kernel, subroutine
from castwell.models.runners.cpu.activations import Curve
from castwell.models.runners.cpu.attention import AttentionInputs, attend
from castwell.models.runners.cpu.batch import Batch, Rows
from castwell.models.runners.cpu.buffers import Buffers, Workspace
from castwell.models.runners.cpu.convolution import short_convolution
from castwell.models.runners.cpu.delta_net import delta_net
from castwell.models.runners.cpu.embedding import (
    Embeddings,
    add_image_features,
    embed,
    finish_per_layer_inputs,
    gate_per_layer_inputs,
)
from castwell.models.runners.cpu.features import LANES
from castwell.models.runners.cpu.kv_cache import KVCache, table_of
from castwell.models.runners.cpu.linear import PackedLinears, apply_gated_linear, apply_linear
from castwell.models.runners.cpu.norms import add_normed_rows, dot, rms_norm, rms_norm_rows
from castwell.models.runners.cpu.plans import ABSENT, ATTENTION, DELTA_NET
from castwell.models.runners.cpu.rope import find_rotations, rope_and_cache
from castwell.models.runners.cpu.simd import Array, load, store
from castwell.models.runners.cpu.thread_pool import Thread, barrier


class Weights(NamedTuple):
    """The parts of a `Decoder`."""

    embeddings: Embeddings
    frequencies: Array
    layers: Array  # these three are plans
    attentions: Array
    recurrences: Array
    last_cached_layer: int  # after its mixer, only the rows whose logits are wanted go on
    linears: PackedLinears
    vectors: Array
    curve: Curve
    norm_epsilon: float
    final_norm: Array
    head: PackedLinears
    head_rows: Array  # the head again, as [token, feature], for when few logits are wanted


class PassState(NamedTuple):
    """All that a pass uses besides the weights."""

    batch: Batch
    cache: KVCache
    states: Array  # [slot, item]
    buffers: Buffers
    workspace: Workspace


@kernel
def forward(thread: Thread, weights: Weights, state: PassState) -> None:
    """Fill the cache for every row. Leave the outputs' final hidden states in `buffers.normed`."""
    batch = state.batch
    buffers = state.buffers
    workspace = state.workspace
    rows = batch.rows
    residual = buffers.residual[: len(rows.tokens)]
    _begin(thread, weights, state, residual)
    for number in range(len(weights.layers)):
        mixed = _mix(thread, weights, state, number, rows, residual)
        if number == weights.last_cached_layer:
            rows = batch.outputs
            _gather(thread, residual, rows.origins, buffers.output_residual)
            _gather(thread, mixed, rows.origins, buffers.output_mixed)
            residual = buffers.output_residual[: len(rows.tokens)]
            mixed = buffers.output_mixed[: len(rows.tokens)]
        _finish_layer(thread, weights, state, number, rows, mixed, residual)

    for row in thread.part_of(len(residual)):
        source = residual[batch.output_order[row]]
        rms_norm(source, len(source), weights.final_norm, weights.norm_epsilon, buffers.normed[row])
    barrier(thread)
    full_outputs = buffers.normed[: batch.full_outputs]
    logits = buffers.logits
    apply_linear(thread, weights.head, 0, full_outputs, rows.adapters, logits, False, workspace)


@kernel
def some_logits(head_rows: Array, hidden_state: Array, tokens: Array, out: Array) -> None:
    for number in range(len(tokens)):
        out[number] = dot(head_rows[tokens[number]], hidden_state, len(hidden_state))


@inlined
def _begin(thread: Thread, weights: Weights, state: PassState, residual: Array) -> None:
    batch, _, _, buffers, workspace = state
    rows = batch.rows
    find_rotations(thread, weights.frequencies, batch.rope_positions, buffers.rotations)
    embed(thread, weights.embeddings, rows, batch.images, residual)
    if len(weights.embeddings.per_layer_table):
        source = buffers.normed[: len(residual)]
        _gather(thread, residual, rows.origins, source)  # converts to the activations' dtype
        inputs = buffers.per_layer_inputs
        apply_linear(thread, weights.linears, 0, source, rows.adapters, inputs, False, workspace)
        finish_per_layer_inputs(thread, weights.embeddings, rows.tokens, inputs)


@inlined
def _mix(
    thread: Thread, weights: Weights, state: PassState, number: int, rows: Rows, residual: Array
) -> Array:
    """Run a layer's mixer, up to its output projection."""
    batch, cache, states, buffers, workspace = state
    layer = weights.layers[number]
    linears = weights.linears
    vectors = weights.vectors
    epsilon = weights.norm_epsilon
    normed = buffers.normed[: len(residual)]
    mixed = buffers.mixed[: len(residual)]
    projected = buffers.projected
    rms_norm_rows(thread, residual, vectors[layer.mixer_norm :], epsilon, normed)
    matrix = layer.projection
    apply_linear(thread, linears, matrix, normed, rows.adapters, projected, False, workspace)

    if layer.kind == ATTENTION:
        plan = weights.attentions[layer.mixer]
        tables = table_of(plan, batch.tables)
        inputs = AttentionInputs(
            rows, tables, cache, projected, buffers.queries, workspace.scratch, workspace.staging
        )
        rope_and_cache(thread, plan, inputs, buffers.rotations, vectors, epsilon)
        spans = len(rows.spans)
        if number == weights.last_cached_layer:
            spans = batch.output_spans
        attend(thread, plan, inputs, spans, mixed)
        return mixed

    recurrence = weights.recurrences[layer.mixer]
    runs = batch.runs
    convolved = buffers.convolved
    if layer.kind == DELTA_NET:
        scratch = workspace.scratch[thread.rank]
        delta_net(
            thread, recurrence, runs, states, vectors, epsilon, projected, convolved, mixed, scratch
        )
    else:
        short_convolution(thread, recurrence, runs, states, vectors, projected, convolved, mixed)
    return mixed


@inlined
def _finish_layer(
    thread: Thread,
    weights: Weights,
    state: PassState,
    number: int,
    rows: Rows,
    mixed: Array,
    residual: Array,
) -> None:
    batch, _, _, buffers, workspace = state
    layer = weights.layers[number]
    linears = weights.linears
    adapters = rows.adapters
    curve = weights.curve
    normed = buffers.normed[: len(residual)]
    gated = buffers.gated[: len(residual)]
    stream = _Stream(residual, buffers.update, adapters, weights.vectors, weights.norm_epsilon)
    _add_product(thread, linears, layer.output, mixed, layer.mixer_output_norm, stream, workspace)

    rms_norm_rows(thread, residual, weights.vectors[layer.mlp_norm :], stream.epsilon, normed)
    apply_gated_linear(thread, linears, layer.gate_up, normed, adapters, curve, gated, workspace)
    _add_product(thread, linears, layer.down, gated, layer.mlp_output_norm, stream, workspace)

    if layer.per_layer_gate != ABSENT:
        gates = buffers.projected
        _gather(thread, residual, batch.rows.origins[: len(residual)], normed)
        matrix = layer.per_layer_gate
        apply_linear(thread, linears, matrix, normed, adapters, gates, False, workspace)
        size = len(weights.embeddings.per_layer_norm)
        columns = range(number * size, (number + 1) * size)
        inputs = buffers.per_layer_inputs
        gate_per_layer_inputs(thread, gates, curve, inputs, rows.origins, columns, gated)
        matrix = layer.per_layer_output
        _add_product(thread, linears, matrix, gated, layer.per_layer_norm, stream, workspace)
    if layer.scale != 1:
        _scale(thread, residual, layer.scale)
    if number + 1 < len(batch.images):
        add_image_features(thread, rows.image_rows, batch.images[number + 1], residual)


class _Stream(NamedTuple):
    """The residual stream, and what it takes to add to it."""

    residual: Array
    update: Array
    adapters: Array
    vectors: Array
    epsilon: float


@subroutine
def _add_product(
    thread: Thread,
    linears: PackedLinears,
    matrix: int,
    source: Array,
    norm: int,
    stream: _Stream,
    workspace: Workspace,
) -> None:
    is_direct = norm == ABSENT
    out = stream.residual if is_direct else stream.update
    apply_linear(thread, linears, matrix, source, stream.adapters, out, is_direct, workspace)
    if not is_direct:
        add_normed_rows(thread, out, stream.vectors[norm:], stream.epsilon, stream.residual)


@subroutine
def _gather(thread: Thread, source: Array, picks: Array, out: Array) -> None:
    for row in thread.part_of(len(picks)):
        for index in range(0, source.shape[1], LANES):
            store(out[row], index, load(source[picks[row]], index))
    barrier(thread)


@subroutine
def _scale(thread: Thread, residual: Array, factor: float) -> None:
    for row in thread.part_of(len(residual)):
        for index in range(0, residual.shape[1], LANES):
            store(residual[row], index, load(residual[row], index) * factor)
    barrier(thread)
