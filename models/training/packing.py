"""Runs several samples as one sequence, with no padding, and with their common prefix once."""

from collections.abc import Iterator
from functools import partial
from os.path import commonprefix
from typing import NamedTuple

import torch

from castwell.models.runners.recurrence import Recurrence
from castwell.models.runners.stock import Attention, StockModel
from castwell.models.runners.torch_attention import attend_causally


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


def logits_and_targets(model: StockModel, pack: list[Piece]) -> tuple[torch.Tensor, torch.Tensor]:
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

    def tensor(numbers: list[int]) -> torch.Tensor:
        return torch.tensor(numbers, device=model.device)

    attend = partial(_attend, sizes)
    recur = partial(_recur, sizes)
    logits = model.logits(tensor(tokens), tensor(positions), tensor(outputs), attend, recur)
    return logits.float(), tensor(targets)


def _split(sizes: list[int], *tensors: torch.Tensor) -> list[list[torch.Tensor]]:
    """Return the tensors' shared rows, and then each piece's own."""
    parts = [tensor.split_with_sizes(sizes) for tensor in tensors]
    return [list(part) for part in zip(*parts, strict=True)]


def _attend(sizes: list[int], attention: Attention, *inputs: torch.Tensor) -> torch.Tensor:
    (queries, shared_keys, shared_values), *own_parts = _split(sizes, *inputs)
    results = []
    if len(queries):
        results.append(attend_causally(attention, queries, shared_keys, shared_values))
    for queries, own_keys, own_values in own_parts:
        keys = torch.cat([shared_keys, own_keys])
        values = torch.cat([shared_values, own_values])
        results.append(attend_causally(attention, queries, keys, values))
    return torch.cat(results)


def _recur(sizes: list[int], recurrence: Recurrence, inputs: list[torch.Tensor]) -> torch.Tensor:
    shared, *own_parts = _split(sizes, *inputs)
    state = recurrence.empty_state(inputs)
    results = []
    if len(shared[0]):
        result, state = recurrence.scan(state, shared)
        results.append(result)
    for own in own_parts:
        result, _ = recurrence.scan(state, own)
        results.append(result)
    return torch.cat(results)
