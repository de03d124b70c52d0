import random
import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from castwell.models.image_files import FORMATS, ImageError, decode, open_image
from tests.models.vision.tiny import file_of, noise


def read(content):
    return decode(open_image(content))


def png_claiming(width, height):
    content = file_of(noise(0))
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_a_photo_is_turned_upright(kind):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # a phone that was held upright
    found = read(file_of(noise(0).rotate(90, expand=True), kind, exif=exif, quality=100))
    assert np.abs(np.asarray(found, float) - np.asarray(noise(0))).mean() < 10


@pytest.mark.parametrize(
    ("image", "level"),
    [(Image.new("RGBA", (4, 4)), 255), (Image.new("I;16", (4, 4), 0x4000), 0x40)],
)
def test_transparent_and_deep_images_look_as_in_a_viewer(image, level):
    assert read(file_of(image)).getpixel((0, 0)) == (level, level, level)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (png_claiming(8001, 8000), "over 64,000,000 pixels"),
        (png_claiming(100_000, 100_000), "over 64,000,000 pixels"),
        (png_claiming(1010, 10), "times as long"),
        (file_of(noise(0), "JPEG") + b"\xff\xda" * 1000, "progressive"),
        (file_of(noise(0), "BMP"), "none of JPEG, PNG, WEBP, GIF"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_limits_are_checked_before_decoding(content, words):
    with pytest.raises(ImageError, match=words):
        open_image(content)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", FORMATS)
def test_a_damaged_file_is_read_or_refused(kind):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    whole = file_of(noise(0), kind, exif=exif)
    rng = random.Random(0)
    refused = 0
    for _ in range(150):
        content = bytearray(whole[: rng.choice([len(whole), rng.randrange(60, len(whole))])])
        content[rng.randrange(len(content))] = rng.randrange(256)
        try:
            assert read(bytes(content)).mode == "RGB"
        except ImageError:
            refused += 1
    assert refused > 0
