"""Loads what a model needs to take images."""

import logging
from typing import Any

import torch
from PIL import Image

from castwell.models.errors import StartError
from castwell.models.vision.encoder import ImageEncoder
from castwell.models.vision.families import family_of
from castwell.models.vision.processor import ImageProcessor
from castwell.models.vision.tower import VisionTower

_log = logging.getLogger("castwell")

_LARGE_IMAGE = 4096, 4096  # every processor scales it down to the most that it gives an encoder
_SPARE_MEMORY = 1.25  # images of other shapes leave gaps in the allocator's blocks


def read_processor(name: str, config: Any, tokenizer: Any) -> ImageProcessor | None:
    family = family_of(config)
    if family is None:
        return None
    try:
        return ImageProcessor(name, family, tokenizer, config.image_token_id)
    except OSError:
        _log.warning("Images will be refused, as %s has no preprocessor_config.json", name)
        return None


def load_encoder(model: Any, processor: ImageProcessor | None) -> tuple[ImageEncoder | None, int]:
    """Also return how much of a card's memory to keep free for it, beside a step's."""
    if processor is None:
        return None, 0
    tower = VisionTower(model, processor.family)
    return ImageEncoder(processor, tower), _encoding_bytes(processor, tower)


def _encoding_bytes(processor: ImageProcessor, tower: VisionTower) -> int:
    if tower.device.type != "cuda":
        return 0
    piece, *_ = processor.process(Image.new("RGB", _LARGE_IMAGE, "white")).pieces
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    try:
        tower.encode(piece)
    except torch.OutOfMemoryError:
        raise StartError("the weights leave too little memory to encode an image") from None
    torch.cuda.empty_cache()
    return int(_SPARE_MEMORY * (torch.cuda.max_memory_reserved() - torch.cuda.memory_reserved()))
