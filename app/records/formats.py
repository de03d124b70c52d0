"""Tells a table's format by its name, and refuses an output that cannot be written."""

from pathlib import Path

import click

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_UNWRITABLE_SUFFIXES = {
    "Arrow": (".arrow", ".feather", ".ipc"),
    "Avro": (".avro",),
    "ORC": (".orc",),
    "HDF5": (".h5", ".hdf5"),
    "a pickle": (".pkl", ".pickle"),
    "a database": (".db", ".sqlite", ".sqlite3", ".duckdb", ".sql"),
    "another kind of workbook": (".xlsm", ".xlsb", ".xls", ".ods", ".numbers"),
    "a document": (".pdf", ".docx", ".doc", ".odt", ".rtf"),
    "an archive": (".zip", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".lz4", ".7z", ".rar", ".tar"),
    "HTML": (".html", ".htm"),
    "XML": (".xml",),
    "YAML": (".yaml", ".yml"),
    "TOML": (".toml",),
}


def has_json_name(path: Path) -> bool:
    return path.suffix.lower() in _JSON_SUFFIXES


def has_parquet_name(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def has_workbook_name(path: Path) -> bool:
    return path.suffix.lower() == ".xlsx"


def check_writable(path: Path) -> None:
    for kind, suffixes in _UNWRITABLE_SUFFIXES.items():
        if path.suffix.lower() in suffixes:
            advice = "use .csv, .jsonl, .xlsx or .parquet"
            message = f"{path} names {kind}, which Castwell cannot write; {advice}"
            raise click.BadParameter(message, param_hint="--output")
