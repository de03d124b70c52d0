"""Lays adapters' weights out as `lora` reads them."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch

from castwell.models.runners.cpu.buffers import zeros
from castwell.models.runners.cpu.features import LANES
from castwell.models.runners.cpu.formats import NUMPY_TYPES, FloatWeights
from castwell.models.runners.cpu.lora import PackedLoras, Terms
from castwell.models.runners.cpu.plans import records
from castwell.models.runners.cpu.simd import Array
from castwell.models.runners.cpu.tile import HALF_PANEL
from castwell.models.runners.linear import Linear
from castwell.models.runners.lora import Adapter, sizes_of


def max_rank(adapters: list[Adapter]) -> int:
    return max((_rank(adapter, list(adapter)) for adapter in adapters), default=0)


def half_panels(linear: Linear) -> list[int]:
    """Return how many each projection's outputs take."""
    return [-(-len(weight) // HALF_PANEL) for weight in linear.weights]


def pack_loras(
    linears: Sequence[Linear], gated: Sequence[bool], adapters: list[Adapter]
) -> PackedLoras:
    dtype = linears[0].weights[0].dtype  # that of the activations
    terms = []
    rank_ends = []
    a_parts = []
    b_parts = []
    projections: list[int] = []
    a_size = 0
    b_size = 0
    for linear, is_gated in zip(linears, gated, strict=True):
        modules = list(linear.projections)
        ends = [0, *accumulate(_rank(adapter, modules) for adapter in adapters)]
        rank_ends.append(ends)
        terms.append(Terms(a_size, b_size, len(projections), len(modules)))
        if not ends[-1]:
            continue
        owners = _owners(linear, is_gated)
        b = np.zeros((len(owners), ends[-1] * HALF_PANEL), NUMPY_TYPES[dtype])
        for projection, module in enumerate(modules):
            all_a, all_b = _side_by_side(module, adapters, ends)
            a_parts.append(_panels(all_a, LANES, dtype))
            a_size += a_parts[-1].size
            panels = _panels(all_b, HALF_PANEL, dtype)
            b[np.flatnonzero(owners == projection)[: len(panels)]] = panels
        b_parts.append(b)
        b_size += b.size
        projections += owners.tolist()
    return PackedLoras(
        terms=records(Terms, terms),
        rank_ends=np.array(rank_ends),
        a=_end_to_end(a_parts, dtype),
        b=_end_to_end(b_parts, dtype),
        projections=np.array(projections, np.int64),
    )


def _owners(linear: Linear, is_gated: bool) -> Array:
    """Return to which projection each half panel belongs. One of padding goes to the last."""
    halves = half_panels(linear)
    if is_gated:
        return np.tile([0, 1], halves[0])
    halves[-1] += sum(halves) % 2
    return np.repeat(np.arange(len(halves)), halves)


def _end_to_end(parts: list[Array], dtype: torch.dtype) -> Array:
    joined = zeros((sum(part.size for part in parts),), NUMPY_TYPES[dtype])
    if parts:
        np.concatenate(parts, axis=None, out=joined)
    return joined


def _rank(adapter: Adapter, modules: list[torch.nn.Module]) -> int:
    rank = max((len(adapter[module].a) for module in modules if module in adapter), default=0)
    return -(-rank // LANES) * LANES


def _side_by_side(
    module: torch.nn.Module, adapters: list[Adapter], rank_ends: list[int]
) -> tuple[torch.Tensor, torch.Tensor]:
    inputs, outputs = sizes_of(module)
    all_a = torch.zeros(rank_ends[-1], inputs)
    all_b = torch.zeros(outputs + -outputs % HALF_PANEL, rank_ends[-1])
    for adapter, start in zip(adapters, rank_ends, strict=False):
        if module in adapter:
            a, b = adapter[module]
            all_a[start : start + len(a)] = a
            all_b[:outputs, start : start + len(a)] = b
    return all_a, all_b


def _panels(matrix: torch.Tensor, columns: int, dtype: torch.dtype) -> Array:
    """Return a panel for each so many of the matrix's outputs."""
    words = FloatWeights.to_words(matrix, dtype)
    panels = words.view(-1, columns, words.shape[1]).transpose(1, 2).flatten(1)
    return panels.numpy().view(NUMPY_TYPES[dtype])
