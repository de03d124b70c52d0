"""Names the parts of a decoder, which the CPU and CUDA runners build theirs from.

A layer has a *mixer*, which brings in earlier tokens, and then a gated MLP. Each reads the
normalised residual stream, and adds its result to it. Every norm is an RMSNorm, given as its gains.
The weights of linear layers and embeddings are the stock model's own tensors, not copies.
"""

from enum import Enum, auto
from typing import NamedTuple

import torch

from castwell.models.runners.linear import Linear, WeightFormat
from castwell.models.runners.lora import Adapter

NO_COLUMN = -1
L2_NORM_EPSILON = 1e-6  # for a delta net's queries and keys


class Activation(Enum):
    SILU = auto()
    GELU = auto()  # its approximation by tanh


class Rope(NamedTuple):
    """With n frequencies, a head's first n values turn against its next n. The rest stay."""

    frequencies: torch.Tensor
    axes: torch.Tensor  # for each, which of an image's three position axes it follows
    scale: float  # of the cosines and sines


class Gate(Enum):
    """What scales attention's result, through a sigmoid."""

    NONE = auto()
    PER_VALUE = auto()  # in the queries' projection, each head's gates follow its query
    PER_HEAD = auto()  # the last projection


class AttentionColumns(NamedTuple):
    """Where each part of the first head lies in a row of the projection's result."""

    query_stride: int  # between heads; the queries come first
    keys: int  # NO_COLUMN if the layer has none, as for the next two
    values: int
    gates: int
    gate_stride: int
    gate_size: int  # for each head


class SelfAttention(NamedTuple):
    projection: Linear  # queries, then whichever of keys, values and gates have their own
    output: Linear
    heads: int
    kv_heads: int
    head_size: int
    scale: float
    window: int  # how many tokens a query sees, its own included; 0 for all
    rope: int  # its index in `Decoder.ropes`
    query_norm: torch.Tensor | None  # for each head, before RoPE, as for the next two
    key_norm: torch.Tensor | None
    value_norm: torch.Tensor | None
    gate: Gate
    kv_layer: int  # whose keys and values it reads: its own, or an earlier layer's
    keys_are_values: bool  # one projection gives both
    looks_ahead_in_images: bool  # if they are bidirectional

    def columns(self, starts: list[int], has_keys: bool) -> AttentionColumns:
        """`starts` has the first column of each projection."""
        size = self.head_size
        keys = NO_COLUMN
        values = NO_COLUMN
        if has_keys:
            keys = starts[1]
            values = keys if self.keys_are_values else starts[2]
        if self.gate is Gate.PER_VALUE:
            return AttentionColumns(2 * size, keys, values, size, 2 * size, size)
        if self.gate is Gate.PER_HEAD:
            gates = starts[len(self.projection.weights) - 1]
            return AttentionColumns(size, keys, values, gates, 1, 1)
        return AttentionColumns(size, keys, values, NO_COLUMN, 0, 0)


class ShortConvolution(NamedTuple):
    """LFM's mixer. The projection gives B, C and x, and the result is `C * convolve(B * x)`."""

    projection: Linear
    output: Linear
    taps: torch.Tensor  # [tap, channel]; the last tap is for the token itself


class DeltaNet(NamedTuple):
    """A gated delta net. Queries, keys and values are convolved, and go through SiLU.

    A head's state S, which is [key, value], fades by `exp(-rate * softplus(step + step_bias))` at
    each token. Then `sigmoid(strength) * (value - key @ S)` is written to it at the key, and the
    result is `norm(query @ S) * silu(gate)`. Queries and keys are scaled to a length of 1, and
    queries again by `key_size ** -0.5`.
    """

    projection: Linear  # queries, keys and values in one; then gates, strengths and steps
    output: Linear
    taps: torch.Tensor  # as a short convolution's
    key_heads: int  # each serves several successive value heads
    value_heads: int
    key_size: int
    value_size: int
    rates: torch.Tensor  # for each value head, as is the next
    step_biases: torch.Tensor
    norm: torch.Tensor


Mixer = SelfAttention | ShortConvolution | DeltaNet


class PerLayerStep(NamedTuple):
    """After the MLP, this adds `norm(output(activation(gate(residual)) * the layer's input))`."""

    gate: Linear
    output: Linear
    norm: torch.Tensor


class PerLayerInputs(NamedTuple):
    """Gemma 4 gives each layer an input of its own, for each token. All layers' lie end to end.

    It is `(norm(projection(embedding) * projection_scale) + own embedding) / sqrt(2)`.
    """

    embeddings: torch.Tensor
    embedding_scale: float
    image_token: int  # whose own embedding an image's rows get
    projection: Linear
    projection_scale: float
    norm: torch.Tensor


class DecoderLayer(NamedTuple):
    mixer_norm: torch.Tensor
    mixer: Mixer
    mixer_output_norm: torch.Tensor | None  # before the result joins the residual stream
    mlp_norm: torch.Tensor
    gate_up: Linear
    down: Linear
    mlp_output_norm: torch.Tensor | None
    per_layer: PerLayerStep | None = None
    scale: float = 1.0  # of the residual stream, at the end

    def linears(self) -> list[Linear]:
        """In the order of their use."""
        linears = [self.mixer.projection, self.mixer.output, self.gate_up, self.down]
        if self.per_layer:
            linears += [self.per_layer.gate, self.per_layer.output]
        return linears


class Decoder(NamedTuple):
    embeddings: torch.Tensor
    embedding_scale: float
    per_layer_inputs: PerLayerInputs | None
    ropes: list[Rope]
    layers: list[DecoderLayer]
    final_norm: torch.Tensor
    head: Linear
    soft_cap: float  # of the logits; 0 for none
    activation: Activation
    norm_epsilon: float

    def inner_linears(self) -> list[Linear]:
        """All but the head, in the order of their use."""
        linears = [self.per_layer_inputs.projection] if self.per_layer_inputs else []
        for layer in self.layers:
            linears += layer.linears()
        return linears

    def weight_formats(self) -> set[WeightFormat]:
        return {linear.format for linear in [*self.inner_linears(), self.head]}

    def takes(self, adapters: list[Adapter]) -> bool:
        """Whether they change only the layers, and neither the embeddings nor the head."""
        projections = {each for linear in self.inner_linears() for each in linear.projections}
        return all(adapter.keys() <= projections for adapter in adapters)
