"""Convolutions, the gated delta rule and Mamba-2, over the slots of the cache."""

from collections.abc import Hashable
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import torch
import triton

from castwell.models.runners.cuda.batch import Batch, StateChunk
from castwell.models.runners.cuda.state_kernels import convolve, remember, scan
from castwell.models.runners.protocol import MAX_OUTPUTS_WITH_STATE
from castwell.models.runners.tensor_cache import TensorCache
from castwell.models.runners.tensors import upload

_BLOCK = 1024
_STATE_COLUMNS = 16  # for one program, which is one warp, so that its sums need no shared memory
# From here on, flash-linear-attention's kernels are worth the time that it takes to launch them.
_LONG_CHUNK_ROWS = 256
_HAS_FLA = find_spec("fla") is not None  # it is an extra, as transformers imports it if it can


class _History:
    """Each sequence's latest rows, of which the next chunk may need any but the rejected."""

    def __init__(self, cache: TensorCache, name: Hashable, like: torch.Tensor) -> None:
        """`like` is one slot, as [row, column]."""
        self._cache = cache
        self._name = name
        cache.add_state(name, like)

    @property
    def slots(self) -> torch.Tensor:
        return self._cache.states[self._name]

    def add(self, rows: torch.Tensor, batch: Batch) -> None:
        """This comes last, as it writes over what the pass reads."""
        _, length, size = self.slots.shape
        remember[len(rows), triton.cdiv(size, _BLOCK)](
            rows,
            self.slots,
            batch.positions,
            batch.states,
            batch.rows_after,
            LENGTH=length,
            STRIDE=rows.stride(0),
            ROW_SIZE=size,
            BLOCK=_BLOCK,
        )


class Convolution:
    def __init__(
        self,
        cache: TensorCache,
        layer: int,
        taps: torch.Tensor,
        dtype: torch.dtype,
        has_silu: bool,
        biases: torch.Tensor | None = None,
    ) -> None:
        """`taps` is [tap, channel], in float32."""
        self._taps = taps
        self._biases = biases
        self._has_silu = has_silu
        count, channels = taps.shape
        like = taps.new_empty((count - 1 + MAX_OUTPUTS_WITH_STATE, channels), dtype=dtype)
        self._history = _History(cache, (layer, "convolution"), like)

    def __call__(self, rows: torch.Tensor, batch: Batch) -> torch.Tensor:
        """`rows` is [row, channel], and may be some columns of a wider tensor."""
        taps, channels = self._taps.shape
        out = rows.new_empty((len(rows), channels))
        convolve[len(rows), triton.cdiv(channels, _BLOCK)](
            rows,
            self._history.slots,
            self._taps,
            self._biases,
            batch.positions,
            batch.states,
            batch.rows_before,
            out,
            LENGTH=self._history.slots.shape[1],
            STRIDE=rows.stride(0),
            CHANNELS=channels,
            TAPS=taps,
            HAS_SILU=self._has_silu,
            BLOCK=_BLOCK,
        )
        self._history.add(rows, batch)
        return out


class ScanSizes(NamedTuple):
    key_heads: int
    heads: int
    key_size: int
    value_size: int

    @property
    def columns(self) -> list[int]:
        """Those of the queries, the keys and the values."""
        keys = self.key_heads * self.key_size
        return [keys, keys, self.heads * self.value_size]


class Scan:
    """The delta rule, as `DeltaNet` describes it, or Mamba-2's simpler one.

    That neither scales queries and keys, nor subtracts what the state already holds at the key.

    flash-linear-attention's kernels take neither slots nor a replay, and they tune themselves by
    timing, which no graph can capture. So they get only the long chunks of an eager pass.
    """

    def __init__(
        self,
        cache: TensorCache,
        layer: int,
        sizes: ScanSizes,
        like: torch.Tensor,
        is_delta_rule: bool,
    ) -> None:
        """`like` has the device and the dtype of the queries."""
        self._cache = cache
        self._sizes = sizes
        self._is_delta_rule = is_delta_rule
        self._name = layer, "matrices"
        shape = sizes.heads, sizes.key_size, sizes.value_size
        cache.add_state(self._name, like.new_empty(shape, dtype=torch.float32))
        vectors = like.new_empty((MAX_OUTPUTS_WITH_STATE, sum(sizes.columns)))
        self._vectors = _History(cache, (layer, "vectors"), vectors)
        gates = like.new_empty((MAX_OUTPUTS_WITH_STATE, 2 * sizes.heads), dtype=torch.float32)
        self._gates = _History(cache, (layer, "gates"), gates)

    def __call__(self, vectors: torch.Tensor, gates: torch.Tensor, batch: Batch) -> torch.Tensor:
        """Return [row, head, size].

        A row of `vectors` has the queries, keys and values. One of `gates` has each head's
        strength, and then the logarithm of each head's decay, in float32.
        """
        sizes = self._sizes
        out = vectors.new_empty((len(vectors), sizes.heads, sizes.value_size))
        chunks = batch.chunks
        # In float32, those kernels would round their products to TF32.
        suits_fla = self._is_delta_rule and vectors.dtype != torch.float32
        if batch.eager and _HAS_FLA and suits_fla:
            rests = [
                self._absorb_if_long(chunk, vectors, gates, out)
                for chunk in batch.eager.state_chunks()
            ]
            chunks = upload(np.array(rests, np.int32), vectors.device)
        scan[len(chunks), sizes.heads, triton.cdiv(sizes.value_size, _STATE_COLUMNS)](
            vectors,
            gates,
            self._vectors.slots,
            self._gates.slots,
            self._cache.states[self._name],
            chunks,
            out,
            LENGTH=MAX_OUTPUTS_WITH_STATE,
            IS_DELTA_RULE=self._is_delta_rule,
            KEY_HEADS=sizes.key_heads,
            HEADS=sizes.heads,
            KEY_SIZE=sizes.key_size,
            VALUE_SIZE=sizes.value_size,
            PADDED_KEY_SIZE=triton.next_power_of_2(sizes.key_size),
            BLOCK=_STATE_COLUMNS,
            num_warps=1,
        )
        self._vectors.add(vectors, batch)
        self._gates.add(gates, batch)
        return out

    def _absorb_if_long(
        self, chunk: StateChunk, vectors: torch.Tensor, gates: torch.Tensor, out: torch.Tensor
    ) -> StateChunk:
        """Return what is left of the chunk."""
        if chunk.absorbed < _LONG_CHUNK_ROWS or chunk.replayed:
            return chunk
        from fla.ops.gated_delta_rule import chunk_gated_delta_rule

        sizes = self._sizes
        end = chunk.first_row + chunk.absorbed
        rows = slice(chunk.first_row, end)
        queries, keys, values = vectors[None, rows].split_with_sizes(sizes.columns, dim=2)
        strengths, log_decays = gates[None, rows].chunk(2, dim=2)
        state = self._cache.states[self._name][chunk.state]
        if chunk.position == 0:
            state.zero_()
        results, next_states = chunk_gated_delta_rule(
            torch.unflatten(queries, 2, (sizes.key_heads, -1)),
            torch.unflatten(keys, 2, (sizes.key_heads, -1)),
            torch.unflatten(values, 2, (sizes.heads, -1)),
            g=log_decays,
            beta=strengths,
            initial_state=state[None],
            output_final_state=True,
            use_qk_l2norm_in_kernel=True,
        )
        out[rows] = results[0]
        state.copy_(next_states[0])
        return chunk._replace(first_row=end, absorbed=0, position=chunk.position + chunk.absorbed)
