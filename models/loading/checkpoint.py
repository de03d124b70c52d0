"""Reads a model and its tokenizer from a hub or a folder, or says in one sentence why not."""

from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from castwell.models.errors import StartError
from castwell.models.loading import hardware
from castwell.models.protocol import WorkerSettings

_LAYER_TYPES = {"full_attention", "sliding_attention"}


def read_checkpoint(
    settings: WorkerSettings, device: torch.device, dtype: torch.dtype
) -> tuple[Any, Any]:
    what, trust = settings.model, settings.trust_remote_code
    try:
        config = AutoConfig.from_pretrained(settings.model, trust_remote_code=trust)
        _refuse_unless_attention_only(config)
        if quantization := getattr(config, "quantization_config", None):
            what += f", which is quantised with {quantization.get('quant_method')}"
        else:
            _refuse_unless_it_fits(config, device, dtype, trust)
        tokenizer = AutoTokenizer.from_pretrained(settings.model, trust_remote_code=trust)
        model = AutoModelForCausalLM.from_pretrained(
            settings.model, dtype=dtype, device_map=device, trust_remote_code=trust
        )
    except (
        Exception
    ) as error:  # the hub, safetensors and each quantisation library have errors of their own
        first_line = str(error).strip().partition("\n")[0]
        needs_trust = "trust_remote_code" in str(error)
        cause = (
            "it has code of its own, which runs only with --trust-remote-code"
            if needs_trust
            else first_line
        )
        raise StartError(f"cannot load {what}: {cause}") from None
    if settings.quantize:
        quantize(model)
    tokenizer.chat_template = settings.chat_template or tokenizer.chat_template
    return model, tokenizer


def quantize(model: Any) -> None:
    """Weights get a scale for each output, and activations one for each token. The head stays as it is."""
    from torchao.quantization import (  # slow to import
        Int8DynamicActivationInt8WeightConfig,
        quantize_,
    )

    quantize_(model.base_model, Int8DynamicActivationInt8WeightConfig())


def _refuse_unless_attention_only(config: Any) -> None:
    """A recurrent or convolutional layer would carry one request's tokens over into the next one's."""
    name = (config.architectures or [config.model_type])[0]
    if config.is_encoder_decoder:
        raise StartError(f"{name} is not a decoder-only model")
    if others := set(getattr(config.get_text_config(), "layer_types", None) or ()) - _LAYER_TYPES:
        raise StartError(
            f"{name} has {' and '.join(sorted(others))} layers, which are not supported"
        )


def _refuse_unless_it_fits(
    config: Any, device: torch.device, dtype: torch.dtype, trust: bool
) -> None:
    """Finding out by loading would come after the download, and on a CPU as a kill with no message."""
    with torch.device("meta"):
        size = (
            AutoModelForCausalLM.from_config(config, trust_remote_code=trust).num_parameters()
            * dtype.itemsize
        )
    if size > (free := hardware.free_bytes(device)):
        raise StartError(
            f"its weights take {size / 1e9:.1f} GB, and {device} has {free / 1e9:.1f} GB free"
        )
