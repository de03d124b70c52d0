"""Muon: momentum whose directions are made equally long. It needs far fewer steps than AdamW.

torch's own works on one matrix at a time and in bfloat16, which on many CPUs takes 10 to 20 times
as long.
"""

from collections import defaultdict

import torch

_MOMENTUM = 0.9
_STEP_RMS = 0.2  # as AdamW's is, so that its learning rates apply
_FLOOR = 1e-4  # of the largest eigenvalue; weaker directions are noise, and are not lengthened


class Muon:
    def __init__(self, parameters: dict[str, torch.Tensor]) -> None:
        self._parameters = parameters
        self.momenta = {name: torch.zeros_like(each) for name, each in parameters.items()}
        self._names_by_shape = defaultdict[torch.Size, list[str]](list)
        for name, parameter in parameters.items():
            self._names_by_shape[parameter.shape].append(name)

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """This also clears the gradients."""
        for shape, names in self._names_by_shape.items():
            directions = torch.stack([self._take_gradient(name) for name in names])
            size = learning_rate * _STEP_RMS * max(shape) ** 0.5
            for name, update in zip(names, _orthogonal(directions), strict=True):
                self._parameters[name].sub_(update, alpha=size)

    def _take_gradient(self, name: str) -> torch.Tensor:
        """Return Nesterov's direction."""
        parameter = self._parameters[name]
        gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        parameter.grad = None
        return gradient.lerp_(self.momenta[name].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)


def _orthogonal(matrices: torch.Tensor) -> torch.Tensor:
    """An adapter's matrices are thin, so this can be exact."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonal(matrices.mT).mT
    eigenvalues, eigenvectors = torch.linalg.eigh(matrices @ matrices.mT)
    floors = _FLOOR * eigenvalues[:, -1:] + torch.finfo(matrices.dtype).tiny
    scaled: torch.Tensor = eigenvectors * (eigenvalues.clamp(min=0) + floors).rsqrt()[:, None]
    return scaled @ eigenvectors.mT @ matrices  # type: ignore[no-any-return]
