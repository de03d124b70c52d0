"""transformers' processor for a model, without its parts for video and sound."""

from typing import Any, NamedTuple

import transformers
from PIL.Image import Image

from castwell.models.vision.families import Family, Piece

# Qwen's own limit is four times this, at which one photo would fill a context and take minutes.
_MAX_GRID_TOKENS = 4096


class ProcessedImage(NamedTuple):
    text: str  # replaces the image's placeholder in a prompt
    pieces: list[Piece]


class ImageProcessor:
    def __init__(self, name: str, family: Family, tokenizer: Any, image_token: int) -> None:
        """Raise OSError if the checkpoint has no processor."""
        self.family = family
        images = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        if family.has_grid:
            max_pixels = _MAX_GRID_TOKENS * (images.patch_size * images.merge_size) ** 2
            images.size.longest_edge = min(images.size.longest_edge, max_pixels)

        class ImagesOnly(getattr(transformers, family.processor)):  # type: ignore[misc]
            def check_argument_for_proper_class(self, *_: object) -> None:
                """Let the other parts be None, as they would need torchvision."""

        options, _ = ImagesOnly.get_processor_dict(name)
        options |= dict.fromkeys(ImagesOnly.get_attributes())
        options |= {"image_processor": images, "tokenizer": tokenizer}
        self._stock = ImagesOnly.from_dict(options)
        self._placeholder: str = self._stock.image_token  # a chat template writes one for an image
        self.token_names = self._placeholder, tokenizer.convert_ids_to_tokens(image_token)
        self.chat_template: str | None = self._stock.chat_template

    def process(self, image: Image) -> ProcessedImage:
        processed = self._stock(
            images=[image],
            text=[self._placeholder],
            padding=False,
            return_text_replacement_offsets=True,
        )
        text = processed["text_replacement_offsets"][0][0]["replacement"]
        return ProcessedImage(text, self.family.pieces(processed))
