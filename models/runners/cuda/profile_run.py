"""Runs the largest step that the scheduler can ask for, to check the device's sampling and to see the memory needed."""

import torch

from castwell.models.errors import StartError
from castwell.models.runners.portable import PortableRunner
from castwell.models.runners.protocol import PAGE_TOKENS, Chunk
from castwell.models.sampling.device import DeviceSampler


def rehearse(
    runner: PortableRunner, context: int, prompt_rows: int, outputs: int
) -> tuple[DeviceSampler | None, int, str | None]:
    """Return a picker, the bytes to keep free for a step, and why there is no picker if the runner should have one.

    The step's logits stay allocated, and stand for those of a second pass that is underway.
    """
    size, on_card = min(context, PAGE_TOKENS), runner.all_logits.is_cuda
    counts = [(False, -(-prompt_rows // size)), (True, -(-outputs // size))]
    tokens = [
        1 + row % 2 for row in range(size)
    ]  # token 0 often pads, and may give logits that are all the same
    chunks = [
        Chunk(tokens, 0, [0], [True] * size * read) for read, count in counts for _ in range(count)
    ]
    if on_card:
        torch.cuda.reset_peak_memory_stats()
    try:
        runner.run(chunks)
        picker, fault = _checked_picker(runner) if runner.name == "tuned" else (None, None)
    except torch.OutOfMemoryError:
        raise StartError(
            "the weights leave too little memory to run the model; lower --max-num-seqs"
        ) from None
    return (
        picker,
        torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() if on_card else 0,
        fault,
    )


def _checked_picker(runner: PortableRunner) -> tuple[DeviceSampler | None, str | None]:
    from castwell.models.runners.cuda.sampler import CudaSampler  # needs Triton

    picker = CudaSampler(runner)
    try:
        return (
            (picker, None)
            if picker.agrees_with_host()
            else (None, "the sampling kernel disagrees with the host")
        )
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # whatever a compiler or a driver may raise
        return None, f"the sampling kernel failed: {type(error).__name__}: {error}"
