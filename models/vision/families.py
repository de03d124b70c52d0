"""The families of models that take images, and how each one's vision encoder is called."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

# The arguments of `get_image_features` for one run of image tokens: a whole image, or a tile.
Piece = dict[str, torch.Tensor]


def _tensor(values: Any) -> torch.Tensor:
    return torch.from_numpy(np.asarray(values))


def _tiles(processed: Mapping[str, Any]) -> list[Piece]:
    """One image's tiles are all of one size, so none is padded and none needs a mask."""
    tiles = torch.split(_tensor(processed["pixel_values"]), 1, dim=1)
    return [{"pixel_values": tile} for tile in tiles]


def _crops(processed: Mapping[str, Any]) -> list[Piece]:
    crops = torch.split(_tensor(processed["pixel_values"]), 1)
    return [{"pixel_values": crop} for crop in crops]


def _grid_of_patches(processed: Mapping[str, Any]) -> list[Piece]:
    return [{name: _tensor(processed[name]) for name in ("pixel_values", "image_grid_thw")}]


def _unpadded_patches(processed: Mapping[str, Any]) -> list[Piece]:
    positions = _tensor(processed["image_position_ids"])
    is_real = (positions[0] >= 0).all(dim=-1)
    pixels = _tensor(processed["pixel_values"])
    return [{"pixel_values": pixels[:, is_real], "image_position_ids": positions[:, is_real]}]


class Family(NamedTuple):
    processor: str  # the name of transformers' class
    modules: tuple[str, ...]  # those of the base model that make up the vision encoder
    pieces: Callable[[Mapping[str, Any]], list[Piece]]  # of what the processor makes of one image
    has_grid: bool = False  # an image keeps its size, and its tokens have M-RoPE positions


_IDEFICS = Family("Idefics3Processor", ("vision_model", "connector"), _tiles)
_QWEN = Family("Qwen3VLProcessor", ("visual",), _grid_of_patches, has_grid=True)

_FAMILIES = {
    "idefics3": _IDEFICS,
    "smolvlm": _IDEFICS,  # its own processor differs only for video, and needs a further library
    "qwen2_5_vl": _QWEN._replace(processor="Qwen2_5_VLProcessor"),
    "qwen3_vl": _QWEN,
    "qwen3_vl_moe": _QWEN,
    "qwen3_5": _QWEN,
    "qwen3_5_moe": _QWEN,
    "gemma3": Family("Gemma3Processor", ("vision_tower", "multi_modal_projector"), _crops),
    "gemma4": Family("Gemma4Processor", ("vision_tower", "embed_vision"), _unpadded_patches),
}


def family_of(config: Any) -> Family | None:
    if getattr(config, "vision_config", None) is None:
        return None
    return _FAMILIES.get(config.model_type)


def sees_images_bidirectionally(config: Any) -> bool:
    attention = getattr(config.get_text_config(), "use_bidirectional_attention", None)
    return bool(config.model_type == "gemma3" or attention == "vision")
