"""Serves the stock modules' recurrent layers with Triton's kernels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn.functional import softplus
from transformers.activations import ACT2FN

from castwell.models.runners.cuda.batch import Batch
from castwell.models.runners.cuda.recurrence import Convolution, Scan, ScanSizes
from castwell.models.runners.recurrence import Kind
from castwell.models.runners.stock import RecurrenceSample
from castwell.models.runners.tensor_cache import TensorCache

# Takes a batch, and then the inputs that `Kind` names.
Step = Callable[..., torch.Tensor]


def step_for(sample: RecurrenceSample, cache: TensorCache) -> Step:
    """This adds the step's state to the cache."""
    recurrence, inputs = sample
    layer = recurrence.layer
    module = recurrence.module
    if recurrence.kind is Kind.CONVOLUTION:
        taps = module.weight.detach()[:, 0].T.float().contiguous()
        has_silu = recurrence.activation == "silu"
        convolution = Convolution(cache, layer, taps, inputs[0].dtype, has_silu, module.bias)
        return partial(_convolve, convolution, None if has_silu else recurrence.activation)
    if recurrence.kind is Kind.DELTA_RULE:
        sizes = ScanSizes(inputs[0].shape[1], *recurrence.state_shape)
        return partial(_delta_rule, Scan(cache, layer, sizes, inputs[0], is_delta_rule=True))
    sizes = ScanSizes(module.n_groups, module.num_heads, module.ssm_state_size, module.head_dim)
    return partial(_mamba2, Scan(cache, layer, sizes, inputs[0], is_delta_rule=False), module)


def _convolve(
    convolution: Convolution, activation: str | None, batch: Batch, rows: torch.Tensor
) -> torch.Tensor:
    results = convolution(rows.contiguous(), batch)
    if activation:
        results = ACT2FN[activation](results)
    return results


def _delta_rule(scan: Scan, batch: Batch, *inputs: torch.Tensor) -> torch.Tensor:
    queries, keys, values, log_decays, strengths = inputs
    gates = torch.cat([strengths.float(), log_decays.float()], dim=1)
    return scan(_vectors(queries, keys, values), gates, batch)


def _mamba2(scan: Scan, module: Any, batch: Batch, *inputs: torch.Tensor) -> torch.Tensor:
    """C is the query, B the key, and the time step the strength."""
    values, steps, b, c = inputs
    steps = softplus(steps.float() + module.dt_bias).clamp(*module.time_step_limit)
    gates = torch.cat([steps, -module.A_log.float().exp() * steps], dim=1)
    results = scan(_vectors(c, b, values), gates, batch)
    return results.addcmul_(values, module.D[:, None])


def _vectors(*by_head: torch.Tensor) -> torch.Tensor:
    return torch.cat([tensor.flatten(1) for tensor in by_head], dim=1)
