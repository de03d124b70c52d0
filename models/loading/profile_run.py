"""Runs the largest possible step, to see the memory that it needs and to check device sampling."""

import math
from typing import NamedTuple

import torch

from castwell.models.errors import StartError
from castwell.models.protocol import WorkerSettings
from castwell.models.runners.capabilities import LoadableRunner
from castwell.models.runners.protocol import (
    MAX_DRAFT_ROWS,
    MAX_OUTPUTS_WITH_STATE,
    Chunk,
    pages_for,
)
from castwell.models.sampling.device import DeviceSampler

# The tokens of choices that are scored go as drafts, even under --no-drafts.
_MAX_SCORED_ROWS = MAX_DRAFT_ROWS // 4


class Profile(NamedTuple):
    step_bytes: int = 0  # to keep free for a step
    sampler: DeviceSampler | None = None
    sampler_fault: str | None = None  # why there is none, if the runner offered one


def max_outputs(settings: WorkerSettings) -> int:
    """Return the most rows of one pass that give logits."""
    drafted = MAX_DRAFT_ROWS if settings.drafts else _MAX_SCORED_ROWS
    return settings.max_num_seqs + drafted


def profile_run(
    runner: LoadableRunner, device: torch.device, context: int, prefill_rows: int, outputs: int
) -> Profile:
    """The step's logits stay allocated, and stand for those of a second pass that is underway."""
    is_on_card = device.type == "cuda"
    if is_on_card:
        torch.cuda.reset_peak_memory_stats()
    try:
        runner.run(_largest_step(runner, context, prefill_rows, outputs))
        sampler, fault = _checked_sampler(runner)
    except torch.OutOfMemoryError:
        remedy = "lower --max-num-seqs or --max-model-len, or give --no-drafts"
        raise StartError(f"the weights leave too little memory for a step; {remedy}") from None
    step_bytes = 0
    if is_on_card:
        step_bytes = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    return Profile(step_bytes, sampler, fault)


def _largest_step(
    runner: LoadableRunner, context: int, prefill_rows: int, outputs: int
) -> list[Chunk]:
    """One page stands for all, as only the memory matters."""
    rows = min(context, prefill_rows)
    # Attention in plain torch takes memory by the context's length, and the kernels take none.
    position = context - rows if runner.name == "portable" else 0
    prompt = Chunk(_tokens(rows), position, [0] * pages_for(position + rows), [])
    draft_rows = min(context, MAX_OUTPUTS_WITH_STATE)
    draft = Chunk(_tokens(draft_rows), 0, [0], [True] * draft_rows)
    return [prompt] * math.ceil(prefill_rows / rows) + [draft] * math.ceil(outputs / draft_rows)


def _tokens(count: int) -> list[int]:
    """Token 0 often pads, and may give logits that are all the same."""
    return [1 + row % 2 for row in range(count)]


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
