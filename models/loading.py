"""Loads a model, and picks the fastest runner that agrees with its stock forward pass."""

import logging
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from grammars.vocabulary import Vocabulary
from models import hardware
from models.batch import PAGE_TOKENS, Chunk, Runner
from models.cpu.packing import is_int8
from models.cpu.runner import CpuRunner, can_run
from models.errors import StartError
from models.messages import Ready, Sampling, WorkerSettings
from models.pages import pages_for
from models.portable import PortableRunner

_log = logging.getLogger("castwell")

_LAYER_TYPES = {"full_attention", "sliding_attention"}
_SAMPLING_DEFAULTS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")
_PROBE_TEXT = "The ferry leaves the north pier at nine, and the last one comes back an hour before dark."


@dataclass
class LoadedModel:
    runner: Runner
    tokenizer: Any
    vocabulary: Vocabulary
    defaults: Sampling
    pass_rows: float
    ready: Ready


def load(settings: WorkerSettings) -> LoadedModel:
    device = hardware.pick_device(settings.device)
    dtype = hardware.pick_dtype(settings.dtype, device)
    threads = settings.threads or hardware.usable_cores()
    torch.set_num_threads(threads)
    dtype_name = str(dtype).removeprefix("torch.")
    _log.info("Loading %s on %s in %s", settings.model, device, dtype_name)
    try:
        config = AutoConfig.from_pretrained(settings.model, trust_remote_code=False)
        _refuse_unless_attention_only(config)
        tokenizer = AutoTokenizer.from_pretrained(settings.model, trust_remote_code=False)
        model = AutoModelForCausalLM.from_pretrained(
            settings.model, dtype=dtype, device_map=device, trust_remote_code=False
        )
    except (OSError, ValueError, ImportError, torch.OutOfMemoryError) as error:
        raise StartError(f"cannot load {settings.model}: {str(error).strip().splitlines()[0]}") from None
    if settings.quantize:
        quantize(model)
    tokenizer.chat_template = settings.chat_template or tokenizer.chat_template

    context = _context(model.config, settings.max_model_len)
    _log.info("Preparing kernels, and checking them against the stock model")
    runner = choose_runner(model, context, threads, tokenizer.encode(_PROBE_TEXT)[:context])
    pages = _cache_pages(settings, device, runner.page_bytes(), context)
    runner.allocate(pages)

    generation = model.generation_config.to_diff_dict()
    ends = [*np.ravel(generation.get("eos_token_id", [])).tolist(), tokenizer.eos_token_id]
    if not (ends := [token for token in dict.fromkeys(ends) if token is not None]):
        raise StartError(f"{settings.model} has no end-of-text token")
    context = min(context, pages * PAGE_TOKENS)
    return LoadedModel(
        runner,
        tokenizer,
        Vocabulary(tokenizer.backend_tokenizer.to_str(), model.get_output_embeddings().out_features, ends),
        Sampling(**{name: generation[name] for name in _SAMPLING_DEFAULTS if name in generation}),
        _pass_rows(runner, min(context, PAGE_TOKENS)),
        Ready(str(device), dtype_name, runner.name, context, pages),
    )


def quantize(model: Any) -> None:
    """Weights get a scale for each output, and activations one for each token. The head stays as it is."""
    from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_  # slow to import

    quantize_(model.base_model, Int8DynamicActivationInt8WeightConfig())


def _refuse_unless_attention_only(config: Any) -> None:
    """A recurrent or convolutional layer would carry one request's tokens over into the next one's."""
    name = (config.architectures or [config.model_type])[0]
    if config.is_encoder_decoder:
        raise StartError(f"{name} is not supported: it is not a decoder-only model")
    if others := set(getattr(config.get_text_config(), "layer_types", None) or ()) - _LAYER_TYPES:
        raise StartError(f"{name} is not supported: it has {' and '.join(sorted(others))} layers")


def _context(config: Any, asked: int | None) -> int:
    config = config.get_text_config()
    longest = int(getattr(config, "max_position_embeddings", 0) or asked or 2048)
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":  # past this, its frequencies depend on the longest sequence in the batch
        longest = rope.get("original_max_position_embeddings", longest)
    if asked and asked > longest:
        raise StartError(f"--max-model-len is {asked}, but the model takes at most {longest} tokens")
    return asked or longest


def choose_runner(model: Any, context: int, threads: int, probe: list[int]) -> Runner:
    with torch.inference_mode():
        expected = model(torch.tensor([probe], device=model.device), use_cache=False).logits[0].float().cpu().numpy()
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

    if can_run(model, context):
        if agrees(tuned := CpuRunner(model, context, threads)):
            return tuned
        _log.warning("The tuned kernels disagree with the stock model, so the portable path is used")
    try:
        if agrees(portable := PortableRunner(model)):
            return portable
    except (TypeError, AttributeError, RuntimeError, ValueError) as error:
        raise StartError(f"{type(model).__name__} is not supported: it cannot run a packed batch ({error})") from None
    raise StartError(f"{type(model).__name__} is not supported: its logits change in a packed batch")


def _cache_pages(settings: WorkerSettings, device: torch.device, page_bytes: int, context: int) -> int:
    size = hardware.cache_bytes(device, settings.gpu_memory_utilization, pages_for(context) * page_bytes)
    pages = int(settings.kv_cache_mb * 2**20 if settings.kv_cache_mb else size) // page_bytes
    if pages < pages_for(settings.max_model_len or 1):
        raise StartError(f"the KV cache has room for only {max(pages, 0) * PAGE_TOKENS} tokens; lower --max-model-len")
    if pages < pages_for(context):
        _log.warning("The KV cache limits the context to %d tokens", pages * PAGE_TOKENS)
    return pages


def _pass_rows(runner: Runner, rows: int) -> float:
    """Measure the fixed cost of a forward pass, in rows."""

    def seconds(count: int) -> float:
        started = time.perf_counter()
        runner.run([Chunk([0] * count, 0, [0], [False])])
        return time.perf_counter() - started

    one, many = (min(seconds(count) for _ in range(5)) for count in (1, rows))
    return one / (many / rows) - 1
