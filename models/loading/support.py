"""Tells from its config that a model cannot be served, so that its weights are not downloaded."""

from typing import Any

import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
)

from castwell.models.runners.recurrence import HYBRID_FAMILIES
from castwell.models.runners.stock import NO_ATTENTION_INTERFACE, StockModel, UnsupportedModelError

_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}


def refuse_unless_supported(config: Any, is_trusted: bool = False) -> None:
    """`is_trusted` lets a model's own code run."""
    cause = _config_fault(config) or _module_fault(_without_weights(config, is_trusted))
    if cause:
        name = (config.architectures or [config.model_type])[0]
        raise UnsupportedModelError(name, cause)


def _config_fault(config: Any) -> str | None:
    if config.is_encoder_decoder:
        return "it is not a decoder-only model"
    if _auto_class(config) is None:
        return "it is not a model that writes text"
    text = config.get_text_config()
    is_bidirectional = getattr(text, "use_bidirectional_attention", None) in (True, "all")
    if is_bidirectional or not getattr(text, "is_causal", True):
        return "its tokens attend to later ones"
    others = set(getattr(text, "layer_types", None) or ()) - _ATTENTION_LAYERS
    if others and text.model_type not in HYBRID_FAMILIES:
        return f"Castwell lacks its kind of {' and '.join(sorted(others))} layers"
    return None


def _auto_class(config: Any) -> Any:
    has_own_code = "AutoModelForCausalLM" in getattr(config, "auto_map", ())
    if has_own_code or type(config) in MODEL_FOR_CAUSAL_LM_MAPPING:
        return AutoModelForCausalLM
    if type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return AutoModelForImageTextToText
    return None


def _without_weights(config: Any, is_trusted: bool) -> Any:
    with torch.device("meta"):
        return _auto_class(config).from_config(config, trust_remote_code=is_trusted)


def _module_fault(model: Any) -> str | None:
    """One token goes through the model, as it will at start."""
    try:
        StockModel(model)
    except UnsupportedModelError as error:
        return error.cause
    except Exception:  # alone it proves nothing, as some modules need their tensors' values
        if not model._can_set_attn_implementation():
            return NO_ATTENTION_INTERFACE
    return None
