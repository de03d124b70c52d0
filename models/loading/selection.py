"""Picks the fastest runner whose logits agree with the stock model's."""

import logging
from typing import Any, NamedTuple

import numpy as np
import torch

from castwell.models.errors import StartError
from castwell.models.runners.capabilities import LoadableRunner
from castwell.models.runners.cpu.runner import CpuRunner, can_run
from castwell.models.runners.linear import WeightFormat
from castwell.models.runners.lora import Adapter, StockAdapters
from castwell.models.runners.portable import PortableRunner
from castwell.models.runners.protocol import CacheSize, Chunk, Runner

_log = logging.getLogger("castwell")

# The mean error allowed, in standard deviations of the logits.
_FLOAT32_TOLERANCE = 0.002
_ROUNDED_TOLERANCE = 0.25


class Choice(NamedTuple):
    runner: LoadableRunner
    fallback_reason: str | None = None  # why a tuned runner was given up, if one was


class _Probe:
    """Some tokens, and the stock model's logits for them, with the last adapter if there is one."""

    def __init__(self, model: Any, tokens: list[int], adapters: list[Adapter]) -> None:
        self._tokens = tokens
        self._adapter = len(adapters)
        every_row = torch.ones(1, device=model.device)
        with torch.inference_mode(), StockAdapters(model, adapters[-1:]).applied(every_row, None):
            result = model(torch.tensor([tokens], device=model.device), use_cache=False)
            self._expected = result.logits[0].float().cpu().numpy()
        formats = {WeightFormat.of(weight) for weight in model.parameters()}
        tolerance = _ROUNDED_TOLERANCE
        if model.dtype == torch.float32 and formats == {WeightFormat.FLOAT}:
            tolerance = _FLOAT32_TOLERANCE
        self._max_error = tolerance * self._expected.std()

    def agrees_with(self, runner: Runner) -> bool:
        """Run the tokens in two parts, the second of them packed behind another sequence."""
        half = len(self._tokens) // 2
        first_part = Chunk(self._tokens[:half], 0, [1], [], self._adapter, state=1)
        second_part = Chunk(self._tokens[half:], half, [1], [True, False], self._adapter, state=1)
        other_sequence = Chunk(self._tokens[::-1], 0, [0], [])
        runner.allocate(CacheSize.of_each(2))
        runner.run([first_part])
        runner.run([other_sequence, second_part])
        found = np.stack([runner.logits(output, None) for output in range(2)])
        return bool(np.abs(found - self._expected[-2:]).mean() <= self._max_error)


def choose_runner(
    model: Any, context: int, threads: int, probe_tokens: list[int], adapters: list[Adapter]
) -> Choice:
    probe = _Probe(model, probe_tokens, adapters)
    reason = None
    try:
        tuned = _tuned_runner(model, context, threads, adapters)
        if tuned is not None:
            if probe.agrees_with(tuned):
                return Choice(tuned)
            reason = "the tuned kernels disagree with the stock model"
    except Exception as error:  # whatever a compiler or a driver may raise
        reason = f"the tuned kernels failed: {type(error).__name__}: {error}"
    if reason:
        _log.warning("Using the portable path, because %s", reason)
    return Choice(_portable_runner(model, probe, adapters), reason)


def _tuned_runner(
    model: Any, context: int, threads: int, adapters: list[Adapter]
) -> LoadableRunner | None:
    if model.device.type == "cuda":
        from castwell.models.runners.cuda.runner import CudaRunner  # needs Triton

        return CudaRunner(model, context, adapters)
    if can_run(model, context, adapters):
        return CpuRunner(model, context, threads, adapters)
    return None


def _portable_runner(model: Any, probe: _Probe, adapters: list[Adapter]) -> PortableRunner:
    unsupported = f"{type(model).__name__} is not supported"
    try:
        runner = PortableRunner(model, adapters)
        if probe.agrees_with(runner):
            return runner
    except (TypeError, AttributeError, RuntimeError, ValueError) as error:
        raise StartError(f"{unsupported}: it cannot run a packed batch ({error})") from None
    raise StartError(f"{unsupported}: its logits change in a packed batch")
