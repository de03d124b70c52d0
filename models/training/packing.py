"""Runs several samples as one sequence, with no padding, and with their common prefix once."""

from collections.abc import Iterator
from os.path import commonprefix
from typing import Any, NamedTuple

import torch

from castwell.models.runners.stock import Attention, attend_causally, stock_logits


class Piece(NamedTuple):
    """A sample, as one step uses it."""

    tokens: list[int]
    targets: list[int]  # the indexes of the tokens to predict


def in_packs(pieces: list[Piece], max_rows: int) -> Iterator[list[Piece]]:
    """A pack has at most so many rows, unless it is one long piece."""
    pack: list[Piece] = []
    for piece in pieces:
        if pack and rows_of([*pack, piece]) > max_rows:
            yield pack
            pack = []
        pack.append(piece)
    if pack:
        yield pack


def rows_of(pack: list[Piece]) -> int:
    return sum(len(piece.tokens) for piece in pack) - (len(pack) - 1) * _shared_rows(pack)


def _shared_rows(pack: list[Piece]) -> int:
    """They end before any row whose logits are wanted."""
    prompts = [piece.tokens[: min(piece.targets) - 1] for piece in pack]
    return len(commonprefix(prompts))


def logits_and_targets(model: Any, pack: list[Piece]) -> tuple[torch.Tensor, torch.Tensor]:
    """Only the rows that predict a target go through the head."""
    shared = _shared_rows(pack)
    tokens = pack[0].tokens[:shared]
    positions = list(range(shared))
    sizes = [shared]
    outputs = []
    targets = []
    for piece in pack:
        end = max(piece.targets)  # nothing is read from the last target's row
        outputs += [len(tokens) + index - 1 - shared for index in piece.targets]
        targets += [piece.tokens[index] for index in piece.targets]
        tokens += piece.tokens[shared:end]
        positions += range(shared, end)
        sizes.append(end - shared)

    def attend(attention: Attention, *tensors: torch.Tensor) -> torch.Tensor:
        parts = [tensor.transpose(0, 1)[None].split_with_sizes(sizes, 2) for tensor in tensors]
        (queries, shared_keys, shared_values), *own_parts = zip(*parts, strict=True)
        results = (
            [attend_causally(attention, queries, shared_keys, shared_values)] if shared else []
        )
        for queries, own_keys, own_values in own_parts:
            keys = torch.cat([shared_keys, own_keys], dim=2)
            values = torch.cat([shared_values, own_values], dim=2)
            results.append(attend_causally(attention, queries, keys, values))
        return torch.cat(results, dim=2)[0].transpose(0, 1).contiguous()

    def tensor(numbers: list[int]) -> torch.Tensor:
        return torch.tensor(numbers, device=model.device)

    logits = stock_logits(model, tensor(tokens), tensor(positions), tensor(outputs), attend)
    return logits.float(), tensor(targets)
