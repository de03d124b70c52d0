"""Makes the images that a model is shown, from image files and from a PDF's scanned pages."""

import io

from PIL import Image

from castwell.app.documents import document as limits
from castwell.app.documents.document import PAGE_END, Document, DocumentError
from castwell.models.image_files import FORMATS, ImageError, decode, open_image

PAGE_PIXELS = 2048  # along the longer side; no vision encoder is given much more

_JPEG_QUALITY = 95


def read_image(content: bytes, with_scans: bool) -> Document:
    """A TIFF has a page for each frame. Of an animation, the first frame is read."""
    try:
        image = open_image(content, (*FORMATS, "TIFF"))
        pages = [1]
        if image.format == "TIFF":
            pages = _frame_numbers(image)
        text = PAGE_END * len(pages)
        if not with_scans:
            return Document(text, unread_pages=pages)
        if image.format == "TIFF":
            return Document(text, scans={page: _frame(image, page) for page in pages})
        decode(image)  # so that damage is blamed on the file
        return Document(text, scans={1: content})
    except ImageError as error:
        raise DocumentError(str(error)) from None


def refuse_too_many(scan_count: int) -> None:
    if scan_count > limits.MAX_SCANS:
        raise DocumentError(f"has over {limits.MAX_SCANS:,} scanned pages")


def page_file(page: Image.Image) -> bytes:
    page.thumbnail((PAGE_PIXELS, PAGE_PIXELS))
    file = io.BytesIO()
    page.save(file, "JPEG", quality=_JPEG_QUALITY, subsampling=0)
    return file.getvalue()


def _frame_numbers(image: Image.Image) -> list[int]:
    count = getattr(image, "n_frames", 1)
    refuse_too_many(count)
    return list(range(1, count + 1))


def _frame(image: Image.Image, page: int) -> bytes:
    image.seek(page - 1)
    return page_file(decode(image))
