"""Activation functions, on vectors."""

import math
from typing import Any, NamedTuple

from castwell.models.jit import inlined
from castwell.models.runners.cpu.simd import LOG2_E, exp2, maximum
from castwell.models.runners.decoder import Activation

_MIN_INPUT = -60.0  # keeps the power within what `exp2` takes
_GELU_SLOPE = math.sqrt(8 / math.pi)


class Curve(NamedTuple):
    """SiLU and GELU are both `x * sigmoid(x * (linear + cubic * x * x))`."""

    linear: float
    cubic: float


CURVES = {
    Activation.SILU: Curve(1.0, 0.0),
    Activation.GELU: Curve(_GELU_SLOPE, 0.044715 * _GELU_SLOPE),
}


@inlined
def times_sigmoid(vector: Any, gate: Any) -> Any:
    return vector / (1.0 + exp2(maximum(gate, _MIN_INPUT) * -LOG2_E))


@inlined
def activate(vector: Any, curve: Curve) -> Any:
    return times_sigmoid(vector, vector * (vector * vector * curve.cubic + curve.linear))
