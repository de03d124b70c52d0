"""Runs the largest possible step, to see the memory that it needs and to check device sampling."""

import math
from typing import NamedTuple

import torch

from castwell.models.errors import StartError
from castwell.models.runners.capabilities import LoadableRunner
from castwell.models.runners.protocol import PAGE_TOKENS, Chunk
from castwell.models.sampling.device import DeviceSampler


class Profile(NamedTuple):
    step_bytes: int = 0  # to keep free for a step
    sampler: DeviceSampler | None = None
    sampler_fault: str | None = None  # why there is none, if the runner offered one


def profile_run(
    runner: LoadableRunner, device: torch.device, context: int, prefill_rows: int, outputs: int
) -> Profile:
    """The step's logits stay allocated, and stand for those of a second pass that is underway."""
    is_on_card = device.type == "cuda"
    if is_on_card:
        torch.cuda.reset_peak_memory_stats()
    try:
        runner.run(_largest_step(context, prefill_rows, outputs))
        sampler, fault = _checked_sampler(runner)
    except torch.OutOfMemoryError:
        message = "the weights leave too little memory to run the model; lower --max-num-seqs"
        raise StartError(message) from None
    step_bytes = 0
    if is_on_card:
        step_bytes = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    return Profile(step_bytes, sampler, fault)


def _largest_step(context: int, prefill_rows: int, outputs: int) -> list[Chunk]:
    rows = min(context, PAGE_TOKENS)
    # Token 0 often pads, and may give logits that are all the same.
    tokens = [1 + row % 2 for row in range(rows)]
    prompt = Chunk(tokens, 0, [0], [])
    draft = Chunk(tokens, 0, [0], [True] * rows)
    return [prompt] * math.ceil(prefill_rows / rows) + [draft] * math.ceil(outputs / rows)


def _checked_sampler(runner: LoadableRunner) -> tuple[DeviceSampler | None, str | None]:
    sampler = runner.device_sampler()
    try:
        if sampler is None or sampler.agrees_with_host():
            return sampler, None
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # whatever a compiler or a driver may raise
        return None, f"the sampling kernel failed: {type(error).__name__}: {error}"
    return None, "the sampling kernel disagrees with the host"
