"""A linear layer as a model names it. Each tuned runner implements it once, in its `linear.py`."""

from enum import Enum, auto
from typing import NamedTuple

import torch


class WeightFormat(Enum):
    FLOAT = auto()  # in the model's dtype
    INT8 = auto()  # torchao's: `qdata`, and a `scale` for each output

    @classmethod
    def of(cls, weight: torch.Tensor) -> WeightFormat:
        if hasattr(weight, "qdata"):
            return cls.INT8
        return cls.FLOAT


class Linear(NamedTuple):
    """Stock projections that read the same input, so that one product serves them all."""

    format: WeightFormat
    weights: list[torch.Tensor]  # one for each projection, as [output, input]
    biases: list[torch.Tensor]  # the same, or empty
    projections: tuple[torch.nn.Module, ...]  # by which an adapter knows them

    @classmethod
    def of(cls, *projections: torch.nn.Linear) -> Linear:
        weights: list[torch.Tensor] = [projection.weight for projection in projections]
        biases = []
        if any(projection.bias is not None for projection in projections):
            biases = [_bias_or_zeros(projection) for projection in projections]
        return cls(WeightFormat.of(weights[0]), weights, biases, projections)


def _bias_or_zeros(projection: torch.nn.Linear) -> torch.Tensor:
    if projection.bias is not None:
        return projection.bias
    weight = projection.weight
    return torch.zeros(projection.out_features, dtype=weight.dtype, device=weight.device)
