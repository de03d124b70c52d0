"""The fused decoder's mixers, each built from its description."""

from typing import NamedTuple

import torch
import triton

from castwell.models.runners.cuda.attention import max_span_rows, paged_attention
from castwell.models.runners.cuda.batch import Batch
from castwell.models.runners.cuda.gating import gated
from castwell.models.runners.cuda.layer_kernels import rms_norm_and_gate, rope_and_cache
from castwell.models.runners.cuda.linear import CudaLinear
from castwell.models.runners.cuda.recurrence import Convolution, Scan, ScanSizes
from castwell.models.runners.cuda.state_kernels import delta_gates
from castwell.models.runners.decoder import DeltaNet, Gate, SelfAttention, ShortConvolution
from castwell.models.runners.stock import Attention
from castwell.models.runners.tensor_cache import TensorCache

_HEADS_AT_ONCE = 4


class Site(NamedTuple):
    """Where in a decoder a mixer is."""

    layer: int
    cache: TensorCache  # to which it adds what it keeps
    context: int
    epsilon: float
    like: torch.Tensor  # has the device and the dtype of activations


class AttentionMixer:
    def __init__(self, described: SelfAttention, projection: CudaLinear, site: Site) -> None:
        self._described = described
        self._site = site
        has_keys = described.kv_layer == site.layer
        self._columns = described.columns(projection.starts, has_keys)
        self._written_heads = described.kv_heads if has_keys else 0
        window = described.window if described.window < site.context else 0
        self._attention = Attention(
            described.kv_layer,
            described.scale,
            window,
            looks_ahead_in_images=described.looks_ahead_in_images,
        )
        if has_keys:
            like = site.like.new_empty((1, described.kv_heads, described.head_size))
            site.cache.add_layer(site.layer, window, like, like)
        self.span_rows = max_span_rows(described.heads, site.cache.layers[described.kv_layer])

    def __call__(
        self, projected: torch.Tensor, batch: Batch, rotations: list[torch.Tensor]
    ) -> torch.Tensor:
        described = self._described
        columns = self._columns
        cache = self._site.cache.layers[described.kv_layer]
        rows, row_size = projected.shape
        rotation = rotations[described.rope]
        queries = projected.new_empty((rows, described.heads, described.head_size))
        rope_and_cache[rows, triton.cdiv(described.heads, _HEADS_AT_ONCE)](
            projected,
            rotation,
            batch.slots_in(cache.store),
            described.query_norm,
            described.key_norm,
            described.value_norm,
            queries,
            cache.keys,
            cache.values,
            self._site.epsilon,
            ROW_SIZE=row_size,
            QUERY_STRIDE=columns.query_stride,
            KEY_COLUMN=columns.keys,
            VALUE_COLUMN=columns.values,
            HEADS=described.heads,
            KV_HEADS=self._written_heads,
            SIZE=described.head_size,
            PADDED_SIZE=triton.next_power_of_2(described.head_size),
            FREQUENCIES=rotation.shape[1] // 2,
            BLOCK=_HEADS_AT_ONCE,
        )
        attended = paged_attention(self._attention, queries, cache, batch)
        if described.gate is Gate.NONE:
            return attended.flatten(1)
        gates = projected[:, columns.gates :].unfold(1, columns.gate_size, columns.gate_stride)
        return gated(attended, gates, activation=None)


class ConvolutionMixer:
    def __init__(self, described: ShortConvolution, site: Site) -> None:
        self._convolution = Convolution(
            site.cache, site.layer, described.taps, site.like.dtype, has_silu=False
        )

    def __call__(self, projected: torch.Tensor, batch: Batch, _: object) -> torch.Tensor:
        b, c, x = projected.chunk(3, dim=1)
        return c * self._convolution(b * x, batch)


class DeltaNetMixer:
    def __init__(self, described: DeltaNet, site: Site) -> None:
        self._described = described
        self._epsilon = site.epsilon
        self._convolution = Convolution(
            site.cache, site.layer, described.taps, site.like.dtype, has_silu=True
        )
        sizes = ScanSizes(
            described.key_heads, described.value_heads, described.key_size, described.value_size
        )
        self._scan = Scan(site.cache, site.layer, sizes, site.like, is_delta_rule=True)

    def __call__(self, projected: torch.Tensor, batch: Batch, _: object) -> torch.Tensor:
        described = self._described
        heads = described.value_heads
        rows, row_size = projected.shape
        channels = described.taps.shape[1]
        vectors = self._convolution(projected[:, :channels], batch)
        gates = projected.new_empty((rows, 2 * heads), dtype=torch.float32)
        delta_gates[(rows,)](
            projected,
            described.rates,
            described.step_biases,
            gates,
            ROW_SIZE=row_size,
            HEADS=heads,
            PADDED_HEADS=triton.next_power_of_2(heads),
            num_warps=1,
        )
        out = self._scan(vectors, gates, batch)
        rms_norm_and_gate[rows, heads](
            out,
            projected[:, channels:],
            described.norm,
            self._epsilon,
            GATE_STRIDE=row_size,
            SIZE=described.value_size,
            PADDED_SIZE=triton.next_power_of_2(described.value_size),
            num_warps=1,
        )
        return out.flatten(1)
