"""Reads image files, within limits. docs/images.md lists them for users."""

import io
import warnings

from PIL import Image, ImageOps, UnidentifiedImageError

FORMATS = ("JPEG", "PNG", "WEBP", "GIF")
MAX_PIXELS = 64_000_000
MAX_ASPECT_RATIO = 100

_JPEG_SCAN = b"\xff\xda"
_MAX_JPEG_SCANS = 1000  # each takes a pass over the whole image, and may be only a few bytes long
# Pillow's parsers raise all of these for a damaged file.
_DAMAGE = (OSError, SyntaxError, ValueError, EOFError, IndexError, TypeError)

# Our own limit is lower, and is an error.
warnings.simplefilter("ignore", Image.DecompressionBombWarning)


class ImageError(ValueError):
    """The message goes on from "the image", as in "is damaged"."""


def open_image(content: bytes, formats: tuple[str, ...] = FORMATS) -> Image.Image:
    """Read only the header."""
    try:
        image = Image.open(io.BytesIO(content), formats=formats)
    except UnidentifiedImageError:
        raise ImageError(f"is damaged, or is none of {', '.join(formats)}") from None
    except Image.DecompressionBombError:
        raise ImageError(f"has over {MAX_PIXELS:,} pixels") from None
    except _DAMAGE as error:
        raise ImageError(f"is damaged ({error})") from None
    _refuse_if_huge(image)
    if image.format in ("JPEG", "MPO") and content.count(_JPEG_SCAN) > _MAX_JPEG_SCANS:
        raise ImageError(f"is a progressive JPEG of over {_MAX_JPEG_SCANS:,} passes")
    return image


def decode(image: Image.Image) -> Image.Image:
    """Return the current frame as a viewer shows it: upright, in RGB, and on white."""
    _refuse_if_huge(image)  # frames may differ in size
    try:
        upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith("I;16"):  # converting would clip it to white
            upright = upright.convert("I").point(lambda level: level / 256)
        if upright.has_transparency_data:
            white = Image.new("RGBA", upright.size, "white")
            upright = Image.alpha_composite(white, upright.convert("RGBA"))
        return upright.convert("RGB")
    except _DAMAGE as error:
        raise ImageError(f"is damaged ({error})") from None


def _refuse_if_huge(image: Image.Image) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise ImageError(f"has over {MAX_PIXELS:,} pixels")
    if max(image.size) > MAX_ASPECT_RATIO * min(image.size):
        raise ImageError(f"is over {MAX_ASPECT_RATIO} times as long as it is wide")
