"""Loads a model and makes it ready to serve: a runner, its KV cache, and what a pass costs."""

import logging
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
from castwell.models.loading.adapters import read_served_adapter
from castwell.models.loading.cache_size import CacheNeeds
from castwell.models.loading.checkpoint import read_checkpoint
from castwell.models.loading.profile_run import Profile, max_outputs, profile_run
from castwell.models.loading.selection import Choice, choose_runner
from castwell.models.loading.tokens import context_length, vocabulary_of
from castwell.models.loading.vision import load_encoder
from castwell.models.protocol import Ready, Sampling, WorkerSettings
from castwell.models.runners.capabilities import LoadableRunner
from castwell.models.runners.lora import Adapter
from castwell.models.runners.protocol import PAGE_TOKENS, CacheSize, Chunk, Runner
from castwell.models.sampling.device import DeviceSampler
from castwell.models.vision.encoder import ImageEncoder

_log = logging.getLogger("castwell")

_SAMPLING_DEFAULTS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")
_TIMED_PASSES = 5
_MIN_HOST_CACHE_BYTES = 512 << 20
_PROBE_TEXT = (
    "The ferry leaves the north pier at nine, and the last one comes back an hour before dark."
)


@dataclass
class LoadedModel:
    runner: Runner
    cache_size: CacheSize
    device_sampler: DeviceSampler | None
    renderer: Renderer
    image_encoder: ImageEncoder | None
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
    dtype_name = str(dtype).removeprefix("torch.")
    threads = settings.threads or max(hardware.usable_cores() // settings.workers, 1)
    torch.set_num_threads(threads)
    _log.info("Loading %s on %s in %s", settings.model, device, dtype_name)
    pretrained = read_checkpoint(settings, device, dtype)
    model, tokenizer, image_processor = pretrained
    context = context_length(model.config, settings.max_model_len)
    adapters = [read_served_adapter(folder, model) for folder in settings.lora.values()]

    runner, fallback_reason = _prepare_runner(model, tokenizer, context, threads, adapters)
    image_encoder, encoding_bytes = load_encoder(model, image_processor)
    profile = _profile(settings, runner, device, context)
    needs = CacheNeeds(runner.layout, context, settings.max_num_seqs, runner.limits.prefill_rows)
    cache_size = _cache_size(settings, device, needs, profile.step_bytes + encoding_bytes)
    runner.allocate(cache_size)
    context = min(context, needs.longest_sequence(cache_size))

    renderer = pretrained.renderer(context)
    vocabulary = vocabulary_of(model, tokenizer, renderer)
    pass_seconds, pass_rows = _pass_cost(runner, min(context, PAGE_TOKENS))
    return LoadedModel(
        runner=runner,
        cache_size=cache_size,
        device_sampler=profile.sampler,
        renderer=renderer,
        image_encoder=image_encoder,
        vocabulary=vocabulary,
        defaults=_sampling_defaults(model.generation_config.to_diff_dict()),
        prefill_rows=runner.limits.prefill_rows,
        attended_tokens=runner.limits.attended_tokens,
        pass_seconds=pass_seconds,
        pass_rows=pass_rows,
        ready=Ready(
            device=str(device),
            dtype=dtype_name,
            runner=runner.name,
            fallback_reason=profile.sampler_fault or fallback_reason,
            max_model_len=context,
            cache_pages=cache_size.pages,
            chat_format=renderer.chat_format,
            takes_images=image_encoder is not None,
        ),
    )


def _prepare_runner(
    model: Any, tokenizer: Any, context: int, threads: int, adapters: list[Adapter]
) -> Choice:
    if CACHE_FAULT:
        _log.warning(
            "Kernels are compiled at each start; set XDG_CACHE_HOME to a writable folder (%s)",
            CACHE_FAULT,
        )
    _log.info("Preparing kernels, and checking them against the stock model")
    probe_tokens = tokenizer.encode(_PROBE_TEXT)[: min(context, PAGE_TOKENS)]
    return choose_runner(model, context, threads, probe_tokens, adapters)


def _profile(
    settings: WorkerSettings, runner: LoadableRunner, device: torch.device, context: int
) -> Profile:
    if not runner.needs_profile_run:
        return Profile()
    outputs = max_outputs(settings)
    profile = profile_run(runner, device, context, runner.limits.prefill_rows, outputs)
    if profile.sampler_fault:
        _log.warning("Sampling on the host, because %s", profile.sampler_fault)
    return profile


def _cache_size(
    settings: WorkerSettings, device: torch.device, needs: CacheNeeds, step_bytes: int
) -> CacheSize:
    share = settings.gpu_memory_utilization
    wanted = max(needs.context_bytes(), _MIN_HOST_CACHE_BYTES) + needs.usual_batch_bytes()
    size = hardware.cache_bytes(device, share, wanted) - step_bytes
    if settings.kv_cache_mb:
        size = int(settings.kv_cache_mb * 2**20)
    cache_size = needs.divide(size)
    tokens = needs.longest_sequence(cache_size)
    if tokens < (settings.max_model_len or 1):
        raise StartError(f"the KV cache has room for only {tokens} tokens; lower --max-model-len")
    if tokens < needs.context:
        _log.warning("The KV cache limits the context to %d tokens", tokens)
    return cache_size


def _sampling_defaults(generation_config: dict[str, Any]) -> Sampling:
    names = generation_config.keys() & _SAMPLING_DEFAULTS
    return Sampling(**{name: generation_config[name] for name in names})


def _pass_cost(runner: Runner, rows: int) -> tuple[float, float]:
    """Measure the fixed cost of a forward pass, in seconds and in rows."""
    one_row_seconds = min(_time_pass(runner, 1) for _ in range(_TIMED_PASSES))
    seconds_per_row = min(_time_pass(runner, rows) for _ in range(_TIMED_PASSES)) / rows
    return one_row_seconds, max(one_row_seconds / seconds_per_row - 1, 1)


def _time_pass(runner: Runner, rows: int) -> float:
    started = time.perf_counter()
    runner.run([Chunk([0] * rows, 0, [0], [False])])
    runner.logits(0, np.zeros(1, np.int64))  # waits for the device
    return time.perf_counter() - started
