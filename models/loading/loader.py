"""Loads a model, and picks the fastest runner that agrees with its stock forward pass."""

import logging
import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from castwell.grammars.vocabulary import Vocabulary
from castwell.models.chat.renderer import Renderer
from castwell.models.errors import StartError
from castwell.models.jit import CACHE_FAULT
from castwell.models.loading import hardware
from castwell.models.loading.checkpoint import read_checkpoint
from castwell.models.protocol import Ready, Sampling, WorkerSettings
from castwell.models.runners.cpu.runner import CpuRunner, can_run
from castwell.models.runners.cuda.profile_run import rehearse
from castwell.models.runners.llama import is_int8
from castwell.models.runners.portable import PortableRunner
from castwell.models.runners.protocol import MAX_DRAFT_ROWS, PAGE_TOKENS, Chunk, Runner, pages_for
from castwell.models.sampling.device import DeviceSampler

_log = logging.getLogger("castwell")

_SAMPLING_DEFAULTS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")
_CPU_PREFILL_ROWS, _ACCELERATOR_PREFILL_ROWS = 128, 2048
_CPU_ATTENDED_TOKENS = 1 << 18  # past this, reading the cache is nearly all of a pass
_PROBE_TEXT = (
    "The ferry leaves the north pier at nine, and the last one comes back an hour before dark."
)


@dataclass
class LoadedModel:
    runner: Runner
    device_sampler: DeviceSampler | None
    renderer: Renderer
    vocabulary: Vocabulary
    defaults: Sampling
    prefill_rows: int
    attended_tokens: float
    pass_seconds: float  # the fixed cost of a forward pass
    pass_rows: float  # the same, as a number of rows
    ready: Ready


def load(settings: WorkerSettings) -> LoadedModel:
    device = hardware.pick_device(settings.device)
    dtype = hardware.pick_dtype(settings.dtype, device)
    threads = settings.threads or max(hardware.usable_cores() // settings.workers, 1)
    torch.set_num_threads(threads)
    dtype_name = str(dtype).removeprefix("torch.")
    _log.info("Loading %s on %s in %s", settings.model, device, dtype_name)
    model, tokenizer = read_checkpoint(settings, device, dtype)
    context = _context(model.config, settings.max_model_len)
    if CACHE_FAULT:
        _log.warning(
            "Kernels are compiled at each start; set XDG_CACHE_HOME to a writable folder (%s)",
            CACHE_FAULT,
        )
    _log.info("Preparing kernels, and checking them against the stock model")
    runner, fallback = choose_runner(
        model, context, threads, tokenizer.encode(_PROBE_TEXT)[: min(context, PAGE_TOKENS)]
    )
    prefill_rows = _CPU_PREFILL_ROWS if device.type == "cpu" else _ACCELERATOR_PREFILL_ROWS
    picker, reserve = None, 0
    if isinstance(runner, PortableRunner) and device.type == "cuda":
        picker, reserve, fault = rehearse(
            runner, context, prefill_rows, MAX_DRAFT_ROWS + settings.max_num_seqs
        )
        if fault:
            _log.warning("Sampling on the host, because %s", fallback := fault)
    pages = _cache_pages(settings, device, runner.page_bytes(), context, reserve)
    runner.allocate(pages)

    generation = model.generation_config.to_diff_dict()
    ends = [*np.ravel(generation.get("eos_token_id", [])).tolist(), tokenizer.eos_token_id]
    if not (ends := [token for token in dict.fromkeys(ends) if token is not None]):
        raise StartError(f"{settings.model} has no end-of-text token")
    context = min(context, pages * PAGE_TOKENS)
    renderer, size = Renderer(tokenizer, context), model.get_output_embeddings().out_features
    return LoadedModel(
        runner,
        picker,
        renderer,
        Vocabulary(
            tokenizer.backend_tokenizer.to_str(), size, ends, renderer.written_special_tokens
        ),
        Sampling(**{name: generation[name] for name in _SAMPLING_DEFAULTS if name in generation}),
        prefill_rows,
        _CPU_ATTENDED_TOKENS if device.type == "cpu" else math.inf,
        *_pass_cost(runner, min(context, PAGE_TOKENS)),
        Ready(str(device), dtype_name, runner.name, fallback, context, pages, renderer.chat_format),
    )


def _context(config: Any, asked: int | None) -> int:
    config = config.get_text_config()
    longest = int(getattr(config, "max_position_embeddings", 0) or asked or 2048)
    rope = getattr(config, "rope_parameters", None) or {}
    if (
        rope.get("rope_type") == "longrope"
    ):  # past this, its frequencies depend on the longest sequence in the batch
        longest = rope.get("original_max_position_embeddings", longest)
    if asked and asked > longest:
        raise StartError(
            f"--max-model-len is {asked}, but the model takes at most {longest} tokens"
        )
    return asked or longest


def _tuned_runner(model: Any, context: int, threads: int) -> Runner | None:
    if model.device.type == "cuda":
        from castwell.models.runners.cuda.runner import GpuRunner  # needs Triton

        return GpuRunner(model, context)
    return CpuRunner(model, context, threads) if can_run(model, context) else None


def choose_runner(
    model: Any, context: int, threads: int, probe: list[int]
) -> tuple[Runner, str | None]:
    """Also return why a tuned runner was given up, if one was."""
    fallback = None
    with torch.inference_mode():
        expected = (
            model(torch.tensor([probe], device=model.device), use_cache=False)
            .logits[0]
            .float()
            .cpu()
            .numpy()
        )
    rounded = model.dtype != torch.float32 or any(map(is_int8, model.parameters()))
    tolerance = (0.25 if rounded else 0.002) * expected.std()

    def agrees(runner: Runner) -> bool:
        """Run the probe in two parts, the second of them packed behind another sequence."""
        half = len(probe) // 2
        runner.allocate(2)
        runner.run([Chunk(probe[:half], 0, [1], [])])
        runner.run([Chunk(probe[::-1], 0, [0], []), Chunk(probe[half:], half, [1], [True, False])])
        found = np.stack([runner.logits(output, None) for output in range(2)])
        return bool(np.abs(found - expected[-2:]).mean() <= tolerance)

    try:
        if tuned := _tuned_runner(model, context, threads):
            if agrees(tuned):
                return tuned, None
            fallback = "the tuned kernels disagree with the stock model"
    except Exception as error:  # whatever a compiler or a driver may raise
        fallback = f"the tuned kernels failed: {type(error).__name__}: {error}"
    if fallback:
        _log.warning("Using the portable path, because %s", fallback)
    try:
        if agrees(portable := PortableRunner(model)):
            return portable, fallback
    except (TypeError, AttributeError, RuntimeError, ValueError) as error:
        raise StartError(
            f"{type(model).__name__} is not supported: it cannot run a packed batch ({error})"
        ) from None
    raise StartError(
        f"{type(model).__name__} is not supported: its logits change in a packed batch"
    )


def _cache_pages(
    settings: WorkerSettings, device: torch.device, page_bytes: int, context: int, reserve: int
) -> int:
    size = (
        hardware.cache_bytes(
            device, settings.gpu_memory_utilization, pages_for(context) * page_bytes
        )
        - reserve
    )
    pages = int(settings.kv_cache_mb * 2**20 if settings.kv_cache_mb else size) // page_bytes
    if pages < pages_for(settings.max_model_len or 1):
        raise StartError(
            f"the KV cache has room for only {max(pages, 0) * PAGE_TOKENS} tokens; lower --max-model-len"
        )
    if pages < pages_for(context):
        _log.warning("The KV cache limits the context to %d tokens", pages * PAGE_TOKENS)
    return pages


def _pass_cost(runner: Runner, rows: int) -> tuple[float, float]:
    """Measure the fixed cost of a forward pass, in seconds and in rows."""

    def seconds(count: int) -> float:
        started = time.perf_counter()
        runner.run([Chunk([0] * count, 0, [0], [False])])
        runner.logits(0, np.zeros(1, np.int64))  # waits for the device
        return time.perf_counter() - started

    one, many = (min(seconds(count) for _ in range(5)) for count in (1, rows))
    return one, max(one / (many / rows) - 1, 1)
