"""Which tokens a model has, and how many it takes."""

from typing import Any

import numpy as np

from castwell.grammars.vocabulary import Vocabulary
from castwell.models.chat.renderer import Renderer
from castwell.models.errors import StartError

_DEFAULT_CONTEXT = 2048  # if neither the model nor the operator names one


def context_length(config: Any, asked: int | None) -> int:
    config = config.get_text_config()
    longest = int(getattr(config, "max_position_embeddings", 0) or asked or _DEFAULT_CONTEXT)
    for rope in _ropes(config):
        original = rope.get("original_max_position_embeddings", longest)
        if rope.get("rope_type") == "yarn":
            # Some configs name the extended context already, and others the original one.
            longest = max(longest, int(original * (rope.get("factor") or 1)))
        elif rope.get("rope_type") == "longrope":
            # Past this, its frequencies depend on the longest sequence in the batch.
            longest = original
    if asked and asked > longest:
        message = f"--max-model-len is {asked}, but the model takes at most {longest} tokens"
        raise StartError(message)
    return asked or longest


def _ropes(config: Any) -> list[dict[str, Any]]:
    """A model has one set of RoPE parameters, or one for each type of layer."""
    parameters = getattr(config, "rope_parameters", None) or {}
    return [each for each in parameters.values() if isinstance(each, dict)] or [parameters]


def vocabulary_of(model: Any, tokenizer: Any, renderer: Renderer) -> Vocabulary:
    size = model.get_output_embeddings().out_features
    description = tokenizer.backend_tokenizer.to_str()
    ends = _end_tokens(model, tokenizer)
    return Vocabulary(description, size, ends, renderer.written_special_tokens)


def _end_tokens(model: Any, tokenizer: Any) -> list[int]:
    configured = np.ravel(model.generation_config.eos_token_id).tolist()  # one, or a list
    distinct = dict.fromkeys([*configured, tokenizer.eos_token_id])
    ends = [token for token in distinct if token is not None]
    if not ends:
        raise StartError(f"{model.name_or_path} has no end-of-text token")
    return ends
