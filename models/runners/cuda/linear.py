"""Linear layers on a CUDA card."""

import torch

from castwell.models.runners.linear import Linear, WeightFormat

FORMATS = {WeightFormat.FLOAT}  # a model with another runs in its stock modules


class CudaLinear:
    def __init__(self, linear: Linear) -> None:
        self._weight = _joined(linear.weights)
        self._bias = _joined(linear.biases) if linear.biases else None

    def __call__(self, rows: torch.Tensor) -> torch.Tensor:
        """Every product with weights happens here. An adapter's term would be added to this one."""
        return torch.nn.functional.linear(rows, self._weight, self._bias)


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
