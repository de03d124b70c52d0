"""Turns a decoder's description into plans."""

from itertools import accumulate

import torch

from castwell.models.runners.cpu.buffers import Widths, whole_panels
from castwell.models.runners.cpu.convolution import history_size
from castwell.models.runners.cpu.delta_net import scratch_size, step_size
from castwell.models.runners.cpu.features import LANES
from castwell.models.runners.cpu.linear_packing import projection_starts
from castwell.models.runners.cpu.plans import (
    ABSENT,
    ATTENTION,
    DELTA_NET,
    SHORT_CONVOLUTION,
    AttentionPlan,
    LayerPlan,
    RecurrencePlan,
)
from castwell.models.runners.cpu.simd import Array
from castwell.models.runners.cpu.tile import PANEL, TILE_ROWS
from castwell.models.runners.decoder import (
    Decoder,
    DecoderLayer,
    DeltaNet,
    Mixer,
    SelfAttention,
    ShortConvolution,
)
from castwell.models.runners.linear import Linear
from castwell.models.runners.lora import sizes_of
from castwell.models.runners.protocol import MAX_OUTPUTS_WITH_STATE


def fits_tiles(decoder: Decoder) -> bool:
    """The kernels take only whole vectors, and some sizes only in whole panels."""
    in_panels = [decoder.embeddings.shape[1]]
    in_vectors = [len(rope.frequencies) for rope in decoder.ropes]
    in_vectors += [sizes_of(linear.projections[0])[0] for linear in decoder.inner_linears()]
    for layer in decoder.layers:
        in_panels.append(2 * len(layer.gate_up.weights[0]))
        if isinstance(layer.mixer, SelfAttention):
            in_panels.append(layer.mixer.head_size)
        if isinstance(layer.mixer, DeltaNet):
            in_panels.append(layer.mixer.value_size)
            in_vectors.append(layer.mixer.key_size)
    return not any([size % PANEL for size in in_panels] + [size % LANES for size in in_vectors])


class Plans:
    """It holds none of the stock model's weights."""

    def __init__(self, decoder: Decoder, context: int) -> None:
        self._context = context
        self._vectors: list[torch.Tensor] = []
        self._vector_items = 0
        linears = decoder.inner_linears()
        self._matrices = {id(linear): number for number, linear in enumerate(linears)}
        frequencies = [len(rope.frequencies) for rope in decoder.ropes]
        self._rope_starts = [0, *accumulate(frequencies)]
        self._caches: dict[int, int] = {}  # attention plans' indexes, by layer

        self.state_items = 0  # in a slot
        self.last_cached_layer = 0  # later ones leave nothing for later tokens
        self.attentions: list[AttentionPlan] = []
        self.recurrences: list[RecurrencePlan] = []
        self.layers = [self._layer(number, layer) for number, layer in enumerate(decoder.layers)]
        self.widths = self._widths(decoder)

    def vectors(self) -> Array:
        return torch.cat(self._vectors).float().numpy()

    def scratch_items(self, rows: int) -> int:
        """Return the most that a thread needs in a pass of so many rows."""
        sizes = [scratch_size(plan, rows) for plan in self.recurrences]
        for plan in self.attentions:
            # Each query of a tile has scores, their sum and a result.
            sizes.append(TILE_ROWS * (whole_panels(self._context) + LANES + plan.head_size))
        return max(sizes) + TILE_ROWS * PANEL

    def _vector(self, vector: torch.Tensor | None) -> int:
        if vector is None:
            return ABSENT
        self._vectors.append(vector.flatten())
        self._vector_items += vector.numel()
        return self._vector_items - vector.numel()

    def _matrix(self, linear: Linear | None) -> int:
        return ABSENT if linear is None else self._matrices[id(linear)]

    def _state(self, items: int) -> int:
        self.state_items += items
        return self.state_items - items

    def _layer(self, number: int, layer: DecoderLayer) -> LayerPlan:
        kind, mixer = self._mixer(number, layer.mixer)
        gate, output, norm = layer.per_layer or (None, None, None)
        return LayerPlan(
            kind=kind,
            mixer=mixer,
            mixer_norm=self._vector(layer.mixer_norm),
            projection=self._matrix(layer.mixer.projection),
            output=self._matrix(layer.mixer.output),
            mixer_output_norm=self._vector(layer.mixer_output_norm),
            mlp_norm=self._vector(layer.mlp_norm),
            gate_up=self._matrix(layer.gate_up),
            down=self._matrix(layer.down),
            mlp_output_norm=self._vector(layer.mlp_output_norm),
            per_layer_gate=self._matrix(gate),
            per_layer_output=self._matrix(output),
            per_layer_norm=self._vector(norm),
            scale=layer.scale,
        )

    def _mixer(self, number: int, mixer: Mixer) -> tuple[int, int]:
        """Add its plan, and return its kind and its index."""
        if not isinstance(mixer, SelfAttention) or mixer.kv_layer == number:
            self.last_cached_layer = number
        match mixer:
            case SelfAttention():
                self._caches[number] = len(self.attentions)
                self.attentions.append(self._attention(mixer, has_keys=mixer.kv_layer == number))
                return ATTENTION, len(self.attentions) - 1
            case ShortConvolution():
                self.recurrences.append(self._convolution(mixer.taps))
                return SHORT_CONVOLUTION, len(self.recurrences) - 1
            case DeltaNet():
                self.recurrences.append(self._delta_net(mixer))
                return DELTA_NET, len(self.recurrences) - 1

    def _attention(self, attention: SelfAttention, has_keys: bool) -> AttentionPlan:
        first_frequency = self._rope_starts[attention.rope]
        return AttentionPlan(
            heads=attention.heads,
            kv_heads=attention.kv_heads,
            head_size=attention.head_size,
            scale=attention.scale,
            window=attention.window if attention.window < self._context else 0,
            looks_ahead_in_images=attention.looks_ahead_in_images,
            cache=self._caches[attention.kv_layer],
            first_frequency=first_frequency,
            frequencies=self._rope_starts[attention.rope + 1] - first_frequency,
            query_norm=self._vector(attention.query_norm),
            key_norm=self._vector(attention.key_norm),
            value_norm=self._vector(attention.value_norm),
            **attention.columns(projection_starts(attention.projection), has_keys)._asdict(),
        )

    def _convolution(self, taps: torch.Tensor) -> RecurrencePlan:
        tap_count, channels = taps.shape
        history = self._state(history_size(tap_count, channels))
        return RecurrencePlan(channels, self._vector(taps), tap_count, history)

    def _delta_net(self, net: DeltaNet) -> RecurrencePlan:
        _, gates, strengths, steps, _ = projection_starts(net.projection)
        kept_items = MAX_OUTPUTS_WITH_STATE * step_size(net.key_size, net.value_size)
        return self._convolution(net.taps)._replace(
            matrices=self._state(net.value_heads * net.key_size * net.value_size),
            kept_steps=self._state(net.value_heads * kept_items),
            key_heads=net.key_heads,
            value_heads=net.value_heads,
            key_size=net.key_size,
            value_size=net.value_size,
            gates=gates,
            strengths=strengths,
            steps=steps,
            norm=self._vector(net.norm),
            rates=self._vector(net.rates),
            step_biases=self._vector(net.step_biases),
        )

    def _widths(self, decoder: Decoder) -> Widths:
        layers = decoder.layers
        steps = [layer.per_layer for layer in layers if layer.per_layer]
        projections = [layer.mixer.projection for layer in layers] + [step.gate for step in steps]
        downs = [layer.down for layer in layers] + [step.output for step in steps]
        per_layer = decoder.per_layer_inputs
        return Widths(
            hidden=decoder.embeddings.shape[1],
            projected=whole_panels(max(projection_starts(each)[-1] for each in projections)),
            convolved=max((plan.channels for plan in self.recurrences), default=0),
            mixed=max(layer.mixer.output.weights[0].shape[1] for layer in layers),
            gated=max(linear.weights[0].shape[1] for linear in downs),
            per_layer=whole_panels(per_layer.embeddings.shape[1]) if per_layer else 0,
            frequencies=self._rope_starts[-1],
            vocabulary=len(decoder.head.weights[0]),
        )
