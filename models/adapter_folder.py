"""A PEFT folder's configuration, which can be read without torch."""

from pathlib import Path
from typing import Any

import msgspec

from castwell.models.errors import StartError

CONFIG_FILE = "adapter_config.json"
WEIGHTS_FILE = "adapter_model.safetensors"

# With any of these, peft computes something other than the weight plus a low-rank term.
_VARIANTS = (
    "alora_invocation_tokens",
    "arrow_config",
    "ensure_weight_tying",
    "kasa_config",
    "layer_replication",
    "lora_bias",
    "modules_to_save",
    "target_parameters",
    "trainable_token_indices",
    "use_bdlora",
    "use_dora",
    "use_qalora",
)
# The others, such as PiSSA, change the base model's weights too.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal", "mica", "nora")


class AdapterConfig(msgspec.Struct):
    base_model_name_or_path: str | None = None
    lora_alpha: float = 8
    alpha_pattern: dict[str, float] | None = None
    use_rslora: bool = False


def read_config(folder: str) -> AdapterConfig:
    """Raise StartError unless the folder holds a plain LoRA."""
    try:
        fields = msgspec.json.decode(Path(folder, CONFIG_FILE).read_bytes(), type=dict[str, Any])
        config = msgspec.convert(fields, AdapterConfig)
    except OSError as error:
        raise StartError(f"{folder} is no adapter: {CONFIG_FILE}: {error.strerror}") from None
    except msgspec.DecodeError as error:
        raise StartError(f"{folder} is no adapter: {CONFIG_FILE}: {error}") from None
    variant = _variant(fields)
    if variant:
        raise StartError(f"{folder} is not a plain LoRA: its `{variant}` is {fields.get(variant)}")
    if not Path(folder, WEIGHTS_FILE).is_file():
        raise StartError(
            f"{folder} has no {WEIGHTS_FILE}; a pickle could run code, and is not read"
        )
    return config


def _variant(fields: dict[str, Any]) -> str | None:
    if fields.get("peft_type") != "LORA":
        return "peft_type"
    if fields.get("init_lora_weights", True) not in _PLAIN_STARTS:
        return "init_lora_weights"
    if fields.get("bias", "none") != "none":
        return "bias"
    return next(filter(fields.get, _VARIANTS), None)


def check_base_model(folder: str, names: list[str]) -> None:
    """Models of one shape differ only by name. `names` are those of the one that is served."""
    base = read_config(folder).base_model_name_or_path
    if base and _last_name(base) not in map(_last_name, names):
        advice = f"if those are the same, change `base_model_name_or_path` in its {CONFIG_FILE}"
        raise StartError(f"the adapter {folder} is for {base}, and not for {names[0]}; {advice}")


def _last_name(model: str) -> str:
    """A copy under another owner or in a folder keeps it, as does the hub's cache."""
    path = Path(model).absolute()
    if path.parent.name == "snapshots":
        path = path.parent.parent
    return path.name.rpartition("--")[2].casefold()
