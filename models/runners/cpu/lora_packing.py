"""Lays adapters' weights out as `lora` reads them."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch

from castwell.models.runners.cpu.buffers import zeros
from castwell.models.runners.cpu.features import LANES
from castwell.models.runners.cpu.formats import NUMPY_TYPES, FloatWeights
from castwell.models.runners.cpu.lora import PackedLoras
from castwell.models.runners.cpu.simd import Array
from castwell.models.runners.cpu.tile import HALF_PANEL
from castwell.models.runners.linear import Linear
from castwell.models.runners.lora import Adapter, sizes_of


def max_rank(adapters: list[Adapter]) -> int:
    return max((_rank(adapter, list(adapter)) for adapter in adapters), default=0)


def pack_loras(linears: Sequence[Linear], adapters: list[Adapter], is_gated: bool) -> PackedLoras:
    """`linears` has the same linear layer of each of the decoder's layers."""
    modules = [module for linear in linears for module in linear.projections]
    rank_ends = [0, *accumulate(_rank(adapter, modules) for adapter in adapters)]
    halves = [sizes_of(module)[1] // HALF_PANEL for module in linears[0].projections]
    projections = np.repeat(np.arange(len(halves)), halves)
    if is_gated:
        projections = np.tile([0, 1], halves[0])

    dtype = linears[0].weights[0].dtype  # that of the activations
    inputs, _ = sizes_of(modules[0])
    ranks = rank_ends[-1]
    a = zeros((len(linears), len(halves), ranks // LANES, inputs * LANES), NUMPY_TYPES[dtype])
    b = zeros((len(linears), len(projections), ranks * HALF_PANEL), NUMPY_TYPES[dtype])
    for layer, linear in enumerate(linears if ranks else []):
        for projection, module in enumerate(linear.projections):
            all_a, all_b = _side_by_side(module, adapters, rank_ends)
            a[layer, projection] = _panels(all_a, LANES, dtype)
            b[layer, projections == projection] = _panels(all_b, HALF_PANEL, dtype)
    return PackedLoras(a, b, np.array(rank_ends), projections)


def _rank(adapter: Adapter, modules: list[torch.nn.Module]) -> int:
    rank = max((len(adapter[module].a) for module in modules if module in adapter), default=0)
    return -(-rank // LANES) * LANES


def _side_by_side(
    module: torch.nn.Module, adapters: list[Adapter], rank_ends: list[int]
) -> tuple[torch.Tensor, torch.Tensor]:
    inputs, outputs = sizes_of(module)
    all_a = torch.zeros(rank_ends[-1], inputs)
    all_b = torch.zeros(outputs, rank_ends[-1])
    for adapter, start in zip(adapters, rank_ends, strict=False):
        if module in adapter:
            a, b = adapter[module]
            all_a[start : start + len(a)] = a
            all_b[:, start : start + len(a)] = b
    return all_a, all_b


def _panels(matrix: torch.Tensor, columns: int, dtype: torch.dtype) -> Array:
    """Return a panel for each so many of the matrix's outputs."""
    words = FloatWeights.to_words(matrix, dtype)
    panels = words.view(-1, columns, words.shape[1]).transpose(1, 2).flatten(1)
    return panels.numpy().view(NUMPY_TYPES[dtype])
