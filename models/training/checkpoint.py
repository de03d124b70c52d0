"""All that training needs to go on after a kill, in one safetensors file."""

import math
import os
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file

_VERSION = "1"  # a file of another version is not resumed from

Tensors = dict[str, torch.Tensor]


class Checkpoint:
    def __init__(self, path: Path, weights: Tensors, momenta: Tensors) -> None:
        """Loading changes these tensors in place."""
        self._path = path
        self._weights = weights
        self._best = {name: tensor.detach().clone() for name, tensor in weights.items()}
        groups = {"weights": weights, "momenta": momenta, "best": self._best}
        self._tensors = {
            f"{group}/{name}": tensor.detach()
            for group, tensors in groups.items()
            for name, tensor in tensors.items()
        }
        self._fewest_mistakes = math.inf

    def load_if_there(self) -> list[float]:
        """Return the loss of each step that was done."""
        if not self._path.exists():
            return []
        with safe_open(self._path, "pt") as file:
            counts = file.metadata()
            if counts["version"] != _VERSION:
                return []
            for name, tensor in self._tensors.items():
                tensor.copy_(file.get_tensor(name))
        self._fewest_mistakes = float(counts["fewest_mistakes"])
        return list(map(float, counts["losses"].split()))

    def save(self, losses: list[float]) -> None:
        counts = {
            "version": _VERSION,
            "losses": " ".join(map(str, losses)),
            "fewest_mistakes": str(self._fewest_mistakes),
        }
        fresh = self._path.with_suffix(".part")
        save_file(self._tensors, fresh, counts)
        with fresh.open("rb") as file:
            os.fsync(file.fileno())
        fresh.replace(self._path)

    def keep_if_best(self, mistakes: int) -> None:
        """Later weights have seen more, so they lose only by more than chance would explain."""
        if mistakes <= self._fewest_mistakes + math.sqrt(self._fewest_mistakes):
            self._fewest_mistakes = min(mistakes, self._fewest_mistakes)
            _copy(self._weights, self._best)

    def restore_best(self) -> None:
        _copy(self._best, self._weights)


@torch.no_grad()
def _copy(source: Tensors, target: Tensors) -> None:
    for name, tensor in target.items():
        tensor.copy_(source[name])
