"""Linear layers on a CUDA card."""

import torch

from castwell.models.runners.linear import Linear, WeightFormat
from castwell.models.runners.lora import Adapter, LoraStack

FORMATS = {WeightFormat.FLOAT}  # a model with another runs in its stock modules


class CudaLinear:
    def __init__(self, linear: Linear, adapters: list[Adapter]) -> None:
        self._weight = _joined(linear.weights)
        self._bias = _joined(linear.biases) if linear.biases else None
        self._loras = None
        if any(projection in adapter for projection in linear.projections for adapter in adapters):
            self._loras = LoraStack(linear.projections, adapters, like=self._weight)

    def __call__(self, rows: torch.Tensor, adapters: torch.Tensor | None = None) -> torch.Tensor:
        """Every product with weights happens here. `adapters` has each row's number."""
        out = torch.nn.functional.linear(rows, self._weight, self._bias)
        if self._loras and adapters is not None:
            self._loras.add_to(out, rows, adapters)
        return out


@torch.no_grad()
def _joined(parameters: list[torch.Tensor]) -> torch.Tensor:
    """The stock modules keep working, on views of the result, so no weight is held twice."""
    if len(parameters) == 1:
        return parameters[0]
    joined = torch.cat(parameters)
    views = joined.split_with_sizes([len(parameter) for parameter in parameters])
    for parameter, view in zip(parameters, views, strict=True):
        parameter.data = view
    return joined
