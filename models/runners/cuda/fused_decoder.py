"""A described decoder in about a dozen kernels a layer. The stock modules launch several dozen."""

import math

import numpy as np
import torch
import triton
from torch.nn.functional import embedding, rms_norm

from castwell.models.runners.cuda.batch import Batch
from castwell.models.runners.cuda.gating import gated
from castwell.models.runners.cuda.layer_kernels import add_and_rms_norm
from castwell.models.runners.cuda.linear import CudaLinear, can_multiply
from castwell.models.runners.cuda.mixers import (
    AttentionMixer,
    ConvolutionMixer,
    DeltaNetMixer,
    Site,
)
from castwell.models.runners.decoder import (
    Decoder,
    DecoderLayer,
    Mixer,
    PerLayerInputs,
    Rope,
    SelfAttention,
    ShortConvolution,
)
from castwell.models.runners.lora import Adapter
from castwell.models.runners.tensor_cache import TensorCache
from castwell.models.runners.tensors import upload


def can_fuse(decoder: Decoder, adapters: list[Adapter]) -> bool:
    linears = [*decoder.inner_linears(), decoder.head]
    return all(map(can_multiply, linears)) and decoder.takes(adapters)


class _Stream:
    """A pass's residual stream, in float32. An update waits for the next norm's kernel."""

    def __init__(self, embeddings: torch.Tensor, epsilon: float) -> None:
        self._epsilon = epsilon
        self.residual = torch.zeros_like(embeddings, dtype=torch.float32)
        self.add(embeddings, gains=None)

    def add(self, update: torch.Tensor, gains: torch.Tensor | None, scale: float = 1.0) -> None:
        """With gains, the update is normalised first. The scale is for the sum."""
        self._update = update
        self._update_gains = gains
        self._scale = scale

    def read(self, gains: torch.Tensor | None) -> torch.Tensor:
        """This follows each `add` once. With gains, the result is normalised."""
        rows, size = self._update.shape
        out = torch.empty_like(self._update)
        add_and_rms_norm[(rows,)](
            self.residual,
            self._update,
            self._update_gains,
            gains,
            out,
            self._scale,
            self._epsilon,
            size,
            triton.next_power_of_2(size),
        )
        return out


class _Layer:
    def __init__(self, described: DecoderLayer, site: Site, adapters: list[Adapter]) -> None:
        self.described = described
        linears = [CudaLinear(linear, adapters) for linear in described.linears()]
        self.projection, self.output, self.gate_up, self.down, *self.per_layer = linears
        self.mixer = _mixer(described.mixer, self.projection, site)


def _mixer(
    described: Mixer, projection: CudaLinear, site: Site
) -> AttentionMixer | ConvolutionMixer | DeltaNetMixer:
    if isinstance(described, SelfAttention):
        return AttentionMixer(described, projection, site)
    if isinstance(described, ShortConvolution):
        return ConvolutionMixer(described, site)
    return DeltaNetMixer(described, site)


class FusedDecoder:
    @torch.no_grad()
    def __init__(self, decoder: Decoder, context: int, adapters: list[Adapter]) -> None:
        self._decoder = decoder
        self.cache = TensorCache()
        self._layers = []
        for number, layer in enumerate(decoder.layers):
            site = Site(number, self.cache, context, decoder.norm_epsilon, decoder.embeddings)
            self._layers.append(_Layer(layer, site, adapters))
        mixers = [layer.mixer for layer in self._layers]
        spans = [mixer.span_rows for mixer in mixers if isinstance(mixer, AttentionMixer)]
        self.span_rows = min(spans, default=1)
        if decoder.per_layer_inputs:
            self._input_projection = CudaLinear(decoder.per_layer_inputs.projection, adapters)
        self._head = CudaLinear(decoder.head, adapters=[])

    def forward(self, batch: Batch) -> torch.Tensor:
        """Return the final hidden states."""
        decoder = self._decoder
        embeddings = _embedded(batch.tokens, decoder.embeddings, decoder.embedding_scale)
        image_rows, depths = _images(batch, embeddings)
        if depths:
            embeddings[image_rows] = depths.pop(0)
        inputs = None
        if decoder.per_layer_inputs:
            inputs = self._per_layer_inputs(decoder.per_layer_inputs, batch, embeddings, image_rows)
        rotations = [_rotations(rope, batch.rope_positions) for rope in decoder.ropes]

        stream = _Stream(embeddings, decoder.norm_epsilon)
        for number, layer in enumerate(self._layers):
            self._mix(layer, stream, batch, rotations)
            self._feed_forward(layer, stream, batch, None if inputs is None else inputs[:, number])
            if depths:
                stream.residual[image_rows] += depths.pop(0)
        return stream.read(decoder.final_norm)

    def logits_from(self, results: torch.Tensor) -> torch.Tensor:
        logits = self._head(results)
        soft_cap = self._decoder.soft_cap
        if soft_cap:
            return logits.float().div_(soft_cap).tanh_().mul_(soft_cap)
        return logits

    def eager_logits(self, batch: Batch, outputs: torch.Tensor) -> torch.Tensor:
        return self.logits_from(self.forward(batch)[outputs])

    def _mix(
        self, layer: _Layer, stream: _Stream, batch: Batch, rotations: list[torch.Tensor]
    ) -> None:
        projected = layer.projection(stream.read(layer.described.mixer_norm), batch.adapters)
        mixed = layer.mixer(projected, batch, rotations)
        stream.add(layer.output(mixed, batch.adapters), layer.described.mixer_output_norm)

    def _feed_forward(
        self, layer: _Layer, stream: _Stream, batch: Batch, own_input: torch.Tensor | None
    ) -> None:
        described = layer.described
        activation = self._decoder.activation
        gate_up = layer.gate_up(stream.read(described.mlp_norm), batch.adapters)
        gates, ups = gate_up[:, None].chunk(2, dim=2)
        update = layer.down(gated(ups, gates, activation), batch.adapters)
        if not described.per_layer or own_input is None:
            stream.add(update, described.mlp_output_norm, described.scale)
            return
        stream.add(update, described.mlp_output_norm)
        gate, output = layer.per_layer
        gates = gate(stream.read(gains=None), batch.adapters)
        update = output(gated(own_input[:, None], gates[:, None], activation), batch.adapters)
        stream.add(update, described.per_layer.norm, described.scale)

    def _per_layer_inputs(
        self,
        described: PerLayerInputs,
        batch: Batch,
        embeddings: torch.Tensor,
        image_rows: torch.Tensor | None,
    ) -> torch.Tensor:
        """Return [row, layer, column]."""
        tokens = batch.tokens
        if image_rows is not None:
            tokens = tokens.index_fill(0, image_rows, described.image_token)
        own = _embedded(tokens, described.embeddings, described.embedding_scale)
        projected = self._input_projection(embeddings, batch.adapters).float()
        shape = len(tokens), len(self._layers), -1
        projected = projected.view(shape) * described.projection_scale
        normed = rms_norm(
            projected, described.norm.shape, described.norm, self._decoder.norm_epsilon
        )
        return ((normed + own.view(shape)) / math.sqrt(2)).to(embeddings.dtype)


def _embedded(tokens: torch.Tensor, embeddings: torch.Tensor, scale: float) -> torch.Tensor:
    rows = embedding(tokens, embeddings)
    return rows if scale == 1 else rows.mul_(scale)


def _images(batch: Batch, like: torch.Tensor) -> tuple[torch.Tensor | None, list[torch.Tensor]]:
    """Return the rows that stand for images, and their embeddings at each depth."""
    images = batch.eager.images if batch.eager else None
    if images is None or images.embeddings is None:
        return None, []
    return upload(np.array(images.rows), like.device), list(images.embeddings.to(like))


def _rotations(rope: Rope, positions: torch.Tensor) -> torch.Tensor:
    """Return each row's cosines, and then its sines."""
    angles = positions.T.index_select(1, rope.axes) * rope.frequencies
    return torch.cat([angles.cos(), angles.sin()], dim=1).mul_(rope.scale).contiguous()
