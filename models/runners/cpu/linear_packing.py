"""Lays linear layers' weights out as the kernels read them."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch

from castwell.models.runners.cpu.buffers import whole_panels, zeros
from castwell.models.runners.cpu.formats import FORMATS
from castwell.models.runners.cpu.linear import Matrix, PackedLinears
from castwell.models.runners.cpu.lora_packing import half_panels, pack_loras
from castwell.models.runners.cpu.plans import ABSENT, records
from castwell.models.runners.cpu.simd import Array
from castwell.models.runners.cpu.tile import HALF_PANEL, PANEL
from castwell.models.runners.linear import Linear
from castwell.models.runners.lora import Adapter


def projection_starts(linear: Linear) -> list[int]:
    """Return each projection's first column, and the end of the last.

    Each is padded to half panels, in which adapters add their terms.
    """
    return [0, *accumulate(count * HALF_PANEL for count in half_panels(linear))]


def pack_linears(
    linears: Sequence[Linear],
    gated: Sequence[bool],
    float_type: torch.dtype,
    adapters: list[Adapter],
) -> PackedLinears:
    """Put the matrices end to end, in the order of their use. They must have one format.

    Those that are `gated` are for `apply_gated_linear`. They are converted one at a time, to keep
    the peak memory low.
    """
    weight_format = FORMATS[linears[0].format]
    columns = [whole_panels(projection_starts(linear)[-1]) for linear in linears]
    depths = [linear.weights[0].shape[1] for linear in linears]
    steps = [weight_format.words_per_output(depth, float_type) for depth in depths]
    starts = [0, *accumulate(np.multiply(columns, steps).tolist())]
    words = zeros((starts[-1],), np.int32)
    weights = weight_format.from_words(words, float_type)
    per_word = words.itemsize // weights.panels.itemsize

    matrices = []
    biases = torch.empty(0)
    for number, linear in enumerate(linears):
        parts = [weight_format.to_words(weight, float_type) for weight in linear.weights]
        _write_panels(_joined(parts, gated[number]), words[starts[number] : starts[number + 1]])
        following = (number + 1) % len(linears)
        matrix = Matrix(
            start=starts[number] * per_word,
            depth=depths[number],
            panel_count=columns[number] // PANEL,
            panel_size=steps[number] * PANEL * per_word,
            next_size=columns[following] * steps[following] * per_word,
            biases=len(biases) if linear.biases else ABSENT,
        )
        matrices.append(matrix)
        if linear.biases:
            joined = _joined([bias[:, None] for bias in linear.biases], gated[number])
            biases = torch.cat([biases, joined.flatten().float()])
    loras = pack_loras(linears, gated, adapters)
    return PackedLinears(weights, records(Matrix, matrices), biases.numpy(), loras)


def _joined(parts: list[torch.Tensor], is_gated: bool) -> torch.Tensor:
    """Each part has a row for each output. Return them as the columns of whole panels."""
    if is_gated:
        halves = [part.view(-1, HALF_PANEL, part.shape[1]) for part in parts]
        return torch.cat(halves, dim=1).flatten(0, 1)
    padded = []
    for part in parts:
        padded += [part, part.new_zeros((-len(part) % HALF_PANEL, part.shape[1]))]
    outputs = sum(len(part) for part in padded)
    return torch.cat([*padded, parts[0].new_zeros((-outputs % PANEL, parts[0].shape[1]))])


def _write_panels(matrix: torch.Tensor, out: Array) -> None:
    steps = matrix.shape[1]
    panels = matrix.view(-1, PANEL, steps).transpose(1, 2)
    torch.from_numpy(out).view(-1, steps, PANEL).copy_(panels)
