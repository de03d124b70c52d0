"""Stands in for the steps of a stock recurrent layer that carry state from row to row.

transformers has no interface for them, as it has for attention. But a layer calls functions of its
Python module, and hands on the model's keyword arguments. So those functions are wrapped, and act
as before in a call without `stand_ins`.
"""

import sys
from collections.abc import Callable
from enum import Enum, auto
from functools import cache, partial
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch.nn.functional import conv1d
from transformers.activations import ACT2FN

# The types of the text models whose recurrent layers carry state in no other way.
HYBRID_FAMILIES = frozenset(
    [
        "bamba",
        "falcon_h1",
        "granitemoehybrid",
        "lfm2",
        "lfm2_moe",
        "lfm3",
        "nemotron_h",
        "olmo_hybrid",
        "qwen3_5_moe_text",
        "qwen3_5_text",
        "qwen3_next",
    ]
)
_FEW_ROWS = 16  # a chunked scan would spend most of its time on padding


class Kind(Enum):
    """Each comment names the inputs, which like the results have rows first."""

    CONVOLUTION = auto()  # channels
    DELTA_RULE = auto()  # queries, keys and values by head; each head's log decay and its beta
    MAMBA2 = auto()  # values by head; each head's time step; B and C by group


# Takes one sequence's state and inputs. Gives the results and the next state, and changes neither.
Scan = Callable[[torch.Tensor, list[torch.Tensor]], tuple[torch.Tensor, torch.Tensor]]


class Recurrence(NamedTuple):
    layer: int
    kind: Kind
    state_shape: tuple[int, ...]
    scan: Scan
    # For a runner with kernels of its own
    module: Any = None  # the convolution, or the Mamba-2 mixer
    activation: str | None = None  # after a convolution

    def empty_state(self, inputs: list[torch.Tensor]) -> torch.Tensor:
        """A convolution's state is its last inputs. The others are sums, which need float32."""
        dtype = inputs[0].dtype if self.kind is Kind.CONVOLUTION else torch.float32
        return inputs[0].new_zeros(self.state_shape, dtype=dtype)


# Takes the inputs for all rows of a pass, and gives their results.
Recur = Callable[[Recurrence, list[torch.Tensor]], torch.Tensor]


class StandIns:
    """For one pass. After `stock`, each method takes the arguments of the stock function."""

    def __init__(self, recur: Recur) -> None:
        self._recur = recur
        self._layer = 0  # the delta rule is not told, but follows its layer's convolution

    def convolution(
        self,
        _stock: ModuleType,
        module: Any,
        channels: torch.Tensor,
        _cache: None,
        layer: int,
        activation: str | None = None,
        **_: object,
    ) -> torch.Tensor:
        self._layer = layer
        shape = module.kernel_size[0] - 1, module.in_channels
        scan = partial(_convolve, module, activation)
        recurrence = Recurrence(layer, Kind.CONVOLUTION, shape, scan, module, activation)
        return self._recur(recurrence, [channels[0].T]).T[None]

    def delta_rule(
        self,
        stock: ModuleType,
        queries: torch.Tensor,
        keys: torch.Tensor,
        values: torch.Tensor,
        g: torch.Tensor,
        beta: torch.Tensor,
        **_: object,
    ) -> tuple[torch.Tensor, None]:
        shape = values.shape[2], keys.shape[3], values.shape[3]
        recurrence = Recurrence(self._layer, Kind.DELTA_RULE, shape, partial(_delta_rule, stock))
        inputs = [tensor[0] for tensor in (queries, keys, values, g, beta)]
        return self._recur(recurrence, inputs)[None], None

    def mamba2(
        self,
        stock: ModuleType,
        module: Any,
        values: torch.Tensor,
        b: torch.Tensor,
        c: torch.Tensor,
        steps: torch.Tensor,
        _cache: None,
        **_: object,
    ) -> torch.Tensor:
        shape = module.num_heads, module.head_dim, module.ssm_state_size
        scan = partial(_mamba2, stock, module)
        inputs = [
            torch.unflatten(values[0], 1, (module.num_heads, -1)),
            steps[0],
            torch.unflatten(b[0], 1, (module.n_groups, -1)),
            torch.unflatten(c[0], 1, (module.n_groups, -1)),
        ]
        recurrence = Recurrence(module.layer_idx, Kind.MAMBA2, shape, scan, module)
        return self._recur(recurrence, inputs).flatten(1)[None]


_STAND_INS: dict[str, Callable[..., Any]] = {
    "causal_conv1d_forward": StandIns.convolution,
    "torch_chunk_gated_delta_rule": StandIns.delta_rule,
    "mamba2_scan_forward": StandIns.mamba2,
}


def stand_in_for_scans(model: Any) -> None:
    if model.config.get_text_config().model_type in HYBRID_FAMILIES:
        _wrap_functions(sys.modules[type(model.get_decoder()).__module__])


@cache
def _wrap_functions(stock: ModuleType) -> None:
    for name, stand_in in _STAND_INS.items():
        if hasattr(stock, name):
            setattr(stock, name, partial(_call, stock, getattr(stock, name), stand_in))


def _call(
    stock: ModuleType,
    function: Callable[..., Any],
    stand_in: Callable[..., Any],
    *arguments: Any,
    stand_ins: StandIns | None = None,
    **options: Any,
) -> Any:
    if stand_ins is None:
        return function(*arguments, **options)
    return stand_in(stand_ins, stock, *arguments, **options)


def _convolve(
    module: Any, activation: str | None, state: torch.Tensor, inputs: list[torch.Tensor]
) -> tuple[torch.Tensor, torch.Tensor]:
    rows = torch.cat([state, *inputs])
    results = conv1d(rows.T, module.weight, module.bias, groups=module.groups).T
    if activation:
        results = ACT2FN[activation](results)
    return results, rows[len(results) :]


def _delta_rule(
    stock: ModuleType, state: torch.Tensor, inputs: list[torch.Tensor]
) -> tuple[torch.Tensor, torch.Tensor]:
    """On a GPU, transformers hands both functions on to flash-linear-attention."""
    queries, keys, values, decays, betas = (tensor[None] for tensor in inputs)
    rule = stock.torch_chunk_gated_delta_rule
    if len(inputs[0]) <= _FEW_ROWS:
        rule = stock.torch_recurrent_gated_delta_rule
    results, states = rule(
        queries,
        keys,
        values,
        g=decays,
        beta=betas,
        initial_state=state[None],
        output_final_state=True,
        use_qk_l2norm_in_kernel=True,
    )
    return results[0], states[0]


def _mamba2(
    stock: ModuleType, module: Any, state: torch.Tensor, inputs: list[torch.Tensor]
) -> tuple[torch.Tensor, torch.Tensor]:
    values, steps, b, c = (tensor[None] for tensor in inputs)
    results, states = stock.mamba2_chunk_scan(
        values,
        steps,
        -module.A_log.float().exp(),
        b,
        c,
        chunk_size=_FEW_ROWS if len(inputs[0]) <= _FEW_ROWS else module.chunk_size,
        D=module.D,
        dt_bias=module.dt_bias,
        dt_softplus=True,
        dt_limit=module.time_step_limit,
        initial_states=state[None],
        return_final_states=True,
    )
    return results[0], states[0]
