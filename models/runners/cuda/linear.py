"""Linear layers on a CUDA card."""

from itertools import accumulate
from typing import Any

import torch
import triton

from castwell.models.runners.cuda.layer_kernels import quantize_rows, scale_products
from castwell.models.runners.linear import Linear, WeightFormat
from castwell.models.runners.lora import Adapter, LoraStack

_BLOCK = 1024
# cuBLAS's int8 product takes more than 16 rows, and widths that are multiples of 8.
_MIN_INT8_ROWS = 32
_INT8_WIDTH_STEP = 8


def can_multiply(linear: Linear) -> bool:
    inputs = linear.weights[0].shape[1]
    if linear.format is WeightFormat.INT8:
        return inputs % _INT8_WIDTH_STEP == 0
    return linear.format in _PRODUCTS


class CudaLinear:
    def __init__(self, linear: Linear, adapters: list[Adapter]) -> None:
        sizes = [len(weight) for weight in linear.weights]
        self.starts = [0, *accumulate(sizes[:-1])]  # each projection's first column
        self.outputs = sum(sizes)
        self._product = _PRODUCTS[linear.format](linear)
        self._loras = None
        if any(projection in adapter for projection in linear.projections for adapter in adapters):
            weight = linear.weights[0]
            like = torch.empty(0, dtype=weight.dtype, device=weight.device)
            self._loras = LoraStack(linear.projections, adapters, like)

    def __call__(self, rows: torch.Tensor, adapters: torch.Tensor | None = None) -> torch.Tensor:
        """Every product with weights happens here. `adapters` has each row's number."""
        out = self._product(rows)
        if self._loras and adapters is not None:
            self._loras.add_to(out, rows, adapters)
        return out


class _FloatProduct:
    def __init__(self, linear: Linear) -> None:
        self._weight = _joined(linear.weights)
        self._bias = _joined(linear.biases) if linear.biases else None

    def __call__(self, rows: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.linear(rows, self._weight, self._bias)


class _Int8Product:
    """torchao's own reads a result on the host, so no graph can capture it."""

    def __init__(self, linear: Linear) -> None:
        weights: list[Any] = linear.weights
        self._scales = torch.cat([weight.scale.flatten() for weight in weights]).float()
        self._bias = _joined(linear.biases) if linear.biases else None
        integers = [weight.qdata for weight in weights]
        missing = -len(self._scales) % _INT8_WIDTH_STEP
        if missing:
            integers.append(integers[0].new_zeros((missing, integers[0].shape[1])))
        self._weight = _joined(integers)

    def __call__(self, rows: torch.Tensor) -> torch.Tensor:
        count, inputs = rows.shape
        outputs = len(self._scales)
        integers = rows.new_empty((max(count, _MIN_INT8_ROWS), inputs), dtype=torch.int8)
        scales = rows.new_empty(count, dtype=torch.float32)
        padded_size = triton.next_power_of_2(inputs)
        quantize_rows[(count,)](rows.contiguous(), integers, scales, inputs, padded_size)
        products = torch._int_mm(integers, self._weight.T)
        out = rows.new_empty((count, outputs))
        scale_products[count, triton.cdiv(outputs, _BLOCK)](
            products, scales, self._scales, self._bias, out, products.stride(0), outputs, _BLOCK
        )
        return out


_PRODUCTS: dict[WeightFormat, type[_FloatProduct | _Int8Product]] = {
    WeightFormat.FLOAT: _FloatProduct,
    WeightFormat.INT8: _Int8Product,
}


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
