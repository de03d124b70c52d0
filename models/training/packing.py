"""Runs several samples as one sequence, with no padding, and with their common prefix once."""

from collections.abc import Iterator
from os.path import commonprefix
from typing import Any, NamedTuple

import torch

from castwell.models.runners.stock import Attention, attend_causally, stock_logits


class Lesson(NamedTuple):
    tokens: list[int]
    targets: list[int]  # the indexes of the tokens to predict


def in_packs(lessons: list[Lesson], max_rows: int) -> Iterator[list[Lesson]]:
    """A pack has at most so many rows, unless it is one long lesson."""
    pack: list[Lesson] = []
    for lesson in lessons:
        if pack and rows_of([*pack, lesson]) > max_rows:
            yield pack
            pack = []
        pack.append(lesson)
    yield pack


def rows_of(pack: list[Lesson]) -> int:
    return sum(len(lesson.tokens) for lesson in pack) - (len(pack) - 1) * _shared_rows(pack)


def _shared_rows(pack: list[Lesson]) -> int:
    """They end before any row whose logits are wanted."""
    prompts = [lesson.tokens[: min(lesson.targets) - 1] for lesson in pack]
    return len(commonprefix(prompts))


def logits_and_targets(model: Any, pack: list[Lesson]) -> tuple[torch.Tensor, torch.Tensor]:
    """Only the rows that predict a target go through the head."""
    shared = _shared_rows(pack)
    tokens = pack[0].tokens[:shared]
    positions = list(range(shared))
    sizes = [shared]
    outputs = []
    targets = []
    for lesson in pack:
        end = max(lesson.targets)  # nothing is read from the last target's row
        outputs += [len(tokens) + index - 1 - shared for index in lesson.targets]
        targets += [lesson.tokens[index] for index in lesson.targets]
        tokens += lesson.tokens[shared:end]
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
