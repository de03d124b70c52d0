"""Tells file formats apart, so that one we cannot read or write is refused by its name."""

import re
import zipfile
from pathlib import Path
from typing import IO

import click

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")

_SIGNATURE_BYTES = 512
# Each is long enough that no table's first row begins with it.
_SIGNATURES = {
    rb"%PDF-\d": "a PDF",
    rb"PAR1\x15": "a Parquet file",
    rb"ARROW1\0\0": "an Arrow file",
    rb"Obj\x01": "an Avro file",
    rb"SQLite format 3\0": "an SQLite database",
    rb"\xd0\xcf\x11\xe0": "an Office file (.xls, .doc or one with a password)",
    rb"\{\\rtf1": "an RTF document",
    rb"\x1f\x8b": "a gzip archive",
    rb"BZh\d1AY&SY": "a bzip2 archive",
    rb"\xfd7zXZ": "an xz archive",
    rb"\x28\xb5\x2f\xfd": "a Zstandard archive",
    rb"7z\xbc\xaf": "a 7z archive",
    rb"Rar!\x1a\x07": "a RAR archive",
    rb".{257}ustar *\0": "a tar archive",
    rb"\x89PNG|\xff\xd8\xff|II\*\0|MM\0\*": "an image",
    # OpenDocument is a ZIP archive that begins with its media type, uncompressed.
    rb"PK\x03\x04.{26}mimetype.*opendocument\.spreadsheet": "an OpenDocument workbook",
    rb"PK\x03\x04.{26}mimetype.*opendocument\.": "an OpenDocument file",
}
_ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")  # the second is of an empty archive
_OFFICE_FOLDERS = {
    "xl": "an Excel workbook",
    "word": "a Word document",
    "ppt": "a PowerPoint presentation",
}
_UNWRITABLE_SUFFIXES = {
    "Parquet": (".parquet", ".pq"),
    "Arrow": (".arrow", ".feather", ".ipc"),
    "Avro": (".avro",),
    "ORC": (".orc",),
    "HDF5": (".h5", ".hdf5"),
    "a pickle": (".pkl", ".pickle"),
    "a database": (".db", ".sqlite", ".sqlite3", ".duckdb", ".sql"),
    "a workbook": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers"),
    "a document": (".pdf", ".docx", ".doc", ".odt", ".rtf"),
    "an archive": (".zip", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".lz4", ".7z", ".rar", ".tar"),
    "HTML": (".html", ".htm"),
    "XML": (".xml",),
    "YAML": (".yaml", ".yml"),
    "TOML": (".toml",),
}


def has_json_name(path: Path) -> bool:
    return path.suffix.lower() in _JSON_SUFFIXES


def check_writable(path: Path) -> None:
    for kind, suffixes in _UNWRITABLE_SUFFIXES.items():
        if path.suffix.lower() in suffixes:
            message = f"{path} names {kind}, which Castwell cannot write; use .csv or .jsonl"
            raise click.BadParameter(message, param_hint="--output")


def check_readable(path: Path, content: IO[bytes]) -> None:
    kind = _unreadable_kind(content)
    if kind:
        message = f"{path} is {kind}, which Castwell cannot read yet; it reads CSV and JSON"
        raise click.ClickException(message)


def _unreadable_kind(content: IO[bytes]) -> str | None:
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
