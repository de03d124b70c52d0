"""Reads a model and its tokenizer from a hub or a folder, or says in one sentence why not."""

from typing import Any, NamedTuple

import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
)

from castwell.models.chat.renderer import Renderer
from castwell.models.errors import StartError
from castwell.models.loading import hardware
from castwell.models.loading.adapters import merge, read_adapter
from castwell.models.loading.support import refuse_unless_supported
from castwell.models.loading.vision import read_processor
from castwell.models.protocol import WorkerSettings
from castwell.models.vision.families import family_of
from castwell.models.vision.processor import ImageProcessor


class Pretrained(NamedTuple):
    model: Any  # the stock one
    tokenizer: Any
    image_processor: ImageProcessor | None

    def renderer(self, context: int) -> Renderer:
        image_names = self.image_processor.token_names if self.image_processor else ()
        return Renderer(self.tokenizer, context, image_names)


def read_checkpoint(
    settings: WorkerSettings, device: torch.device, dtype: torch.dtype
) -> Pretrained:
    subject = settings.model
    is_trusted = settings.trust_remote_code
    try:
        config = AutoConfig.from_pretrained(settings.model, trust_remote_code=is_trusted)
        refuse_unless_supported(config, is_trusted)
        quantization = getattr(config, "quantization_config", None)
        if quantization:
            subject += f", which is quantised with {quantization.get('quant_method')}"
        else:
            _refuse_unless_it_fits(config, device, dtype, is_trusted)
        tokenizer = AutoTokenizer.from_pretrained(settings.model, trust_remote_code=is_trusted)
        processor = read_processor(settings.model, config, tokenizer)
        model = _auto_class(config).from_pretrained(
            settings.model, dtype=dtype, device_map=device, trust_remote_code=is_trusted
        )
    except Exception as error:  # the hub, safetensors and each quantisation library have their own
        raise StartError(f"cannot load {subject}: {_cause(error)}") from None
    if settings.merged_lora:
        if quantization:
            raise StartError(f"an adapter cannot be merged into {subject}; serve it with --lora")
        merge(read_adapter(settings.merged_lora, model))
    if settings.quantize:
        quantize(model)
    processors_template = processor and processor.chat_template
    tokenizer.chat_template = (
        settings.chat_template or processors_template or tokenizer.chat_template
    )
    return Pretrained(model, tokenizer, processor)


def _auto_class(config: Any) -> Any:
    """Some multimodal checkpoints have no class for their text model alone."""
    has_text_class = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING
    is_multimodal = type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    if family_of(config) or (is_multimodal and not has_text_class):
        return AutoModelForImageTextToText
    return AutoModelForCausalLM


def quantize(model: Any) -> None:
    """Weights get a scale for each output, and activations one for each token.

    The head and any vision encoder stay as they are.
    """
    from torchao import quantization  # slow to import

    config = quantization.Int8DynamicActivationInt8WeightConfig()
    quantization.quantize_(model.get_decoder(), config)


def _cause(error: Exception) -> str:
    if "trust_remote_code" in str(error):
        return "it has code of its own, which runs only with --trust-remote-code"
    first_line, _, _ = str(error).strip().partition("\n")
    return first_line


def _refuse_unless_it_fits(
    config: Any, device: torch.device, dtype: torch.dtype, is_trusted: bool
) -> None:
    """Loading would show it only after the download, and on a CPU as a kill with no message."""
    with torch.device("meta"):
        model = _auto_class(config).from_config(config, trust_remote_code=is_trusted)
    size = model.num_parameters() * dtype.itemsize
    free = hardware.free_bytes(device)
    if size > free:
        message = f"its weights take {size / 1e9:.1f} GB, and {device} has {free / 1e9:.1f} GB free"
        raise StartError(message)
