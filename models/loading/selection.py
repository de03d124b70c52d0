"""Picks the fastest runner whose logits agree with the stock model's."""

import logging
from typing import Any, NamedTuple

from castwell.models.errors import StartError
from castwell.models.loading.probe import Probe
from castwell.models.runners.capabilities import LoadableRunner
from castwell.models.runners.cpu.runner import CpuRunner, can_run
from castwell.models.runners.lora import Adapter
from castwell.models.runners.portable import PortableRunner

_log = logging.getLogger("castwell")


class Choice(NamedTuple):
    runner: LoadableRunner
    fallback_reason: str | None = None  # why a tuned runner, or its CUDA graphs, were given up


def choose_runner(
    model: Any, context: int, threads: int, probe_tokens: list[int], adapters: list[Adapter]
) -> Choice:
    probe = Probe(model, context, probe_tokens, adapters)
    reason = None
    try:
        tuned = _tuned_runner(model, context, threads, adapters)
        if tuned is not None:
            fault = probe.fault_of(tuned)
            if not fault:
                return Choice(tuned, _slowness(tuned))
            reason = f"the tuned kernels disagree with the stock model on {fault}"
    except Exception as error:  # whatever a compiler or a driver may raise
        reason = f"the tuned kernels failed: {type(error).__name__}: {error}"
    if reason:
        _log.warning("Using the portable path, because %s", reason)
    return Choice(_portable_runner(model, context, probe, adapters), reason)


def _slowness(runner: LoadableRunner) -> str | None:
    if runner.name != "eager":
        return None
    reason = "the model's stock modules read a result on the host, so they get no CUDA graphs"
    _log.warning("Decoding is slower, because %s", reason)
    return reason


def _tuned_runner(
    model: Any, context: int, threads: int, adapters: list[Adapter]
) -> LoadableRunner | None:
    if model.device.type == "cuda":
        from castwell.models.runners.cuda.runner import CudaRunner  # needs Triton

        return CudaRunner(model, context, adapters)
    if can_run(model, adapters):
        return CpuRunner(model, context, threads, adapters)
    return None


def _portable_runner(
    model: Any, context: int, probe: Probe, adapters: list[Adapter]
) -> PortableRunner:
    unsupported = f"{type(model).__name__} is not supported"
    try:
        runner = PortableRunner(model, adapters, context)
        fault = probe.fault_of(runner)
    except (TypeError, AttributeError, RuntimeError, ValueError) as error:
        raise StartError(f"{unsupported}: it cannot run a packed batch ({error})") from None
    if fault:
        raise StartError(f"{unsupported}: its logits change in a packed batch, on {fault}")
    return runner
