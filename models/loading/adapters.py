"""Reads a PEFT LoRA folder for a model, or says in one sentence why it cannot be served."""

import math
import re
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from castwell.models.adapter_folder import WEIGHTS_FILE, AdapterConfig, read_config
from castwell.models.errors import StartError
from castwell.models.runners.lora import Adapter, Lora, sizes_of

_TENSOR_NAME = re.compile(
    r"base_model\.model\.(?P<module>.+)\."
    r"(?:lora_(?:embedding_)?(?P<factor>[AB])(?:\.weight)?|base_layer\.(?P<own>weight|bias))"
)
# Where adapters have the decoder: for the text model alone, and before transformers 5.
_OTHER_DECODER_NAMES = re.compile(r"^(language_model\.)?model(?=\.(layers|embed_tokens))")


def _language_modules(model: Any) -> set[torch.nn.Module]:
    """Return all but those of the encoders of a multimodal model."""
    if model.config.get_text_config() is model.config:
        return set(model.modules())
    return {model, model.base_model, model.get_output_embeddings(), *model.get_decoder().modules()}


def read_served_adapter(folder: str, model: Any) -> Adapter:
    """An image is encoded once for all adapters, so none may change the encoder."""
    adapter = read_adapter(folder, model)
    own = _language_modules(model)
    if any(lora.b.any() for module, lora in adapter.items() if module not in own):
        cause = "it changes the vision or audio encoder; merge it into the model"
        raise StartError(f"cannot serve the adapter {folder}: {cause}")
    return {module: lora for module, lora in adapter.items() if module in own}


def read_adapter(folder: str, model: Any) -> Adapter:
    config = read_config(folder)
    try:
        factors = _factors(load_file(Path(folder, WEIGHTS_FILE)), model)
        return {
            model.get_submodule(name): _lora(name, pair, model, config)
            for name, pair in factors.items()
        }
    except (OSError, SafetensorError, ValueError) as error:
        raise StartError(f"cannot load the adapter {folder}: {error}") from None


def _factors(tensors: dict[str, torch.Tensor], model: Any) -> dict[str, dict[str, torch.Tensor]]:
    """Return A and B, by the name of their module."""
    modules = dict(model.named_modules())
    decoder = model.get_decoder()
    decoder_name = next(name for name, module in modules.items() if module is decoder)
    factors: dict[str, dict[str, torch.Tensor]] = {}
    for name, tensor in tensors.items():
        match = _TENSOR_NAME.fullmatch(name)
        if match is None:
            raise ValueError(f"it is not a plain LoRA, as it has {name}")
        module = match["module"]
        if module not in modules:
            module = _OTHER_DECODER_NAMES.sub(decoder_name, module)
        if module not in modules:
            raise ValueError(f"it is for another model, as this one has no {match['module']}")
        if match["factor"]:
            factors.setdefault(module, {})[match["factor"]] = tensor.float()
            continue
        # peft saves embeddings whole, in case tokens were added.
        own = getattr(modules[module], match["own"])
        if not torch.equal(own.cpu().bfloat16(), tensor.bfloat16()):
            raise ValueError(f"it is for another model, as its {match['module']} differs")
    if not factors:
        raise ValueError("it has no weights")
    return factors


def _lora(name: str, pair: dict[str, torch.Tensor], model: Any, config: AdapterConfig) -> Lora:
    if len(pair) < 2:
        raise ValueError(f"it has only one of the two matrices for {name}")
    a = pair["A"]
    b = pair["B"]
    module = model.get_submodule(name)
    inputs, outputs = sizes_of(module)
    rank = len(a)
    if a.shape != (rank, inputs) or b.shape != (outputs, rank):
        raise ValueError(f"it is for another model, as the size of {name} differs")
    if not (a.isfinite().all() and b.isfinite().all()):
        raise ValueError(f"its weights for {name} are not all finite")
    scale = _alpha(name, config) / (math.sqrt(rank) if config.use_rslora else rank)
    return Lora(a, b * scale * float(getattr(module, "embed_scale", 1)))


def _alpha(name: str, config: AdapterConfig) -> float:
    """As in peft, the first pattern that matches the end of the name applies."""
    for pattern, alpha in (config.alpha_pattern or {}).items():
        if re.fullmatch(rf"(.*\.)?({pattern})", name):
            return alpha
    return config.lora_alpha


@torch.no_grad()
def merge(adapter: Adapter) -> None:
    """Each module gets a new weight, as its old one may be tied to another module's."""
    for module, (a, b) in adapter.items():
        change = b @ a / float(getattr(module, "embed_scale", 1))
        if not isinstance(module, torch.nn.Linear):
            change = change.T
        weight = module.get_parameter("weight")
        merged = weight.float() + change.to(weight.device)
        module.weight = torch.nn.Parameter(merged.to(weight.dtype), requires_grad=False)
