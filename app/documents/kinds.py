"""Tells file formats apart by their content, so that one we cannot read is refused by its name."""

import re
import zipfile
from typing import IO

PDF = "a PDF"
IMAGE = "an image"
WORD = "a Word document"
EXCEL = "an Excel workbook"
PARQUET = "a Parquet file"
OPEN_WORKBOOK = "an OpenDocument workbook"
OLD_OFFICE = "an Office file (.xls, .doc or one with a password)"

_SIGNATURE_BYTES = 512
# Each is long enough that no table's first row begins with it.
_SIGNATURES = {
    rb"\s*%PDF-\d": PDF,
    rb"PAR1\x15": PARQUET,
    rb"ARROW1\0\0": "an Arrow file",
    rb"Obj\x01": "an Avro file",
    rb"SQLite format 3\0": "an SQLite database",
    rb"\xd0\xcf\x11\xe0": OLD_OFFICE,
    rb"\{\\rtf1": "an RTF document",
    rb"\x1f\x8b": "a gzip archive",
    rb"BZh\d1AY&SY": "a bzip2 archive",
    rb"\xfd7zXZ": "an xz archive",
    rb"\x28\xb5\x2f\xfd": "a Zstandard archive",
    rb"7z\xbc\xaf": "a 7z archive",
    rb"Rar!\x1a\x07": "a RAR archive",
    rb".{257}ustar *\0": "a tar archive",
    rb"\x89PNG|\xff\xd8\xff|II\*\0|MM\0\*|RIFF.{4}WEBPVP8|GIF8[79]a.{0,16}\0": IMAGE,
    rb"\0.{3}ftyp(hei[cx]|mif1|avif)": "an HEIC or AVIF image",
    # OpenDocument is a ZIP archive that begins with its media type, uncompressed.
    rb"PK\x03\x04.{26}mimetype.*opendocument\.spreadsheet": OPEN_WORKBOOK,
    rb"PK\x03\x04.{26}mimetype.*opendocument\.": "an OpenDocument file",
}
_ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")  # the second is of an empty archive
_OFFICE_FOLDERS = {
    "xl": EXCEL,
    "word": WORD,
    "ppt": "a PowerPoint presentation",
}


def binary_kind(content: IO[bytes]) -> str | None:
    """Return None for what may be text."""
    content.seek(0)
    start = content.read(_SIGNATURE_BYTES)
    for signature, kind in _SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            return kind
    if start.startswith(_ZIP_SIGNATURES):
        return _zipped_kind(content)
    return None


def _zipped_kind(content: IO[bytes]) -> str:
    try:
        with zipfile.ZipFile(content) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile, NotImplementedError, ValueError:
        names = []
    if "[Content_Types].xml" in names:
        for folder, kind in _OFFICE_FOLDERS.items():
            if any(name.startswith(f"{folder}/") for name in names):
                return kind
    return "a ZIP archive"
