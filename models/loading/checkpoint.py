"""Reads a model and its tokenizer from a hub or a folder, or says in one sentence why not."""

from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from castwell.models.errors import StartError
from castwell.models.loading import hardware
from castwell.models.loading.adapters import merge, read_adapter
from castwell.models.protocol import WorkerSettings

_LAYER_TYPES = {
    "full_attention",
    "sliding_attention",
    "chunked_attention",
    "linear_attention",
    "conv",
    "mamba",
}


def read_checkpoint(
    settings: WorkerSettings, device: torch.device, dtype: torch.dtype
) -> tuple[Any, Any]:
    """Return the stock model and its tokenizer."""
    subject = settings.model
    is_trusted = settings.trust_remote_code
    try:
        config = AutoConfig.from_pretrained(settings.model, trust_remote_code=is_trusted)
        _refuse_unless_attention_only(config)
        quantization = getattr(config, "quantization_config", None)
        if quantization:
            subject += f", which is quantised with {quantization.get('quant_method')}"
        else:
            _refuse_unless_it_fits(config, device, dtype, is_trusted)
        tokenizer = AutoTokenizer.from_pretrained(settings.model, trust_remote_code=is_trusted)
        model = AutoModelForCausalLM.from_pretrained(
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
    tokenizer.chat_template = settings.chat_template or tokenizer.chat_template
    return model, tokenizer


def quantize(model: Any) -> None:
    """Weights get a scale for each output, and activations one for each token.

    The head stays as it is.
    """
    from torchao import quantization  # slow to import

    quantization.quantize_(model.base_model, quantization.Int8DynamicActivationInt8WeightConfig())


def _cause(error: Exception) -> str:
    if "trust_remote_code" in str(error):
        return "it has code of its own, which runs only with --trust-remote-code"
    first_line, _, _ = str(error).strip().partition("\n")
    return first_line


def _refuse_unless_attention_only(config: Any) -> None:
    """A recurrent or convolutional layer would carry one request's tokens into the next one's."""
    name = (config.architectures or [config.model_type])[0]
    if config.is_encoder_decoder:
        raise StartError(f"{name} is not a decoder-only model")
    layer_types = getattr(config.get_text_config(), "layer_types", None) or ()
    others = sorted(set(layer_types) - _LAYER_TYPES)
    if others:
        raise StartError(f"{name} has {' and '.join(others)} layers, which are not supported")


def _refuse_unless_it_fits(
    config: Any, device: torch.device, dtype: torch.dtype, is_trusted: bool
) -> None:
    """Loading would show it only after the download, and on a CPU as a kill with no message."""
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config, trust_remote_code=is_trusted)
    size = model.num_parameters() * dtype.itemsize
    free = hardware.free_bytes(device)
    if size > free:
        message = f"its weights take {size / 1e9:.1f} GB, and {device} has {free / 1e9:.1f} GB free"
        raise StartError(message)
