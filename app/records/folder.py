"""A folder of documents as a job's input: a row for each file."""

import hashlib
import re
from collections.abc import Iterator
from datetime import date
from pathlib import Path

import click

from castwell.app.documents.document import MAX_FILE_BYTES
from castwell.app.records.rows import Row

NAME = "file"
DIGEST = "sha256"

_LEFT_BY_PROGRAMS = re.compile(r"\..*|~\$.*|thumbs\.db|desktop\.ini|__macosx", re.IGNORECASE)


class Folder:
    """`path` may also be one document. The job's output and other `inputs` are no documents."""

    separator = ","
    is_csv = False
    notice = ""

    def __init__(self, path: Path, output: Path, inputs: list[Path]) -> None:
        self.path = path
        self.columns = [NAME]
        self.date_columns: dict[str, type[date]] = {}
        base = path if path.is_dir() else path.parent
        files = [file for file in _files_in(path) if not _is_own(file, output, inputs)]
        if not files:
            raise click.ClickException(f"{path} has no files")
        self._rows = [_row_for(file, base) for file in sorted(files)]
        self.row_count = len(self._rows)

    def __iter__(self) -> Iterator[Row]:
        return iter(self._rows)

    def close(self) -> None:
        """A file is open only while it is read."""


def _files_in(path: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise click.ClickException(f"cannot read {error.filename}: {error.strerror}")

    if not path.is_dir():
        yield path
        return
    for parent, folders, names in path.walk(on_error=refuse):
        folders[:] = [name for name in folders if not _LEFT_BY_PROGRAMS.fullmatch(name)]
        yield from (parent / name for name in names if not _LEFT_BY_PROGRAMS.fullmatch(name))


def _is_own(file: Path, output: Path, inputs: list[Path]) -> bool:
    """Another job's output is known by the file that it keeps beside it."""
    if ".castwell" in file.suffixes or file.with_name(f"{file.name}.castwell").exists():
        return True
    return file.resolve() in map(Path.resolve, [output, *inputs])


def _row_for(file: Path, base: Path) -> Row:
    """The digest tells a rerun whether the file has changed."""
    name = file.relative_to(base).as_posix().encode(errors="backslashreplace").decode()
    cells = {NAME: name, DIGEST: ""}
    try:
        if not file.is_file():
            return Row(cells, fault="it is not a plain file")
        if file.stat().st_size > MAX_FILE_BYTES:
            return Row(cells, fault=f"the file is larger than {MAX_FILE_BYTES >> 20} MiB")
        with file.open("rb") as content:
            cells[DIGEST] = hashlib.file_digest(content, "sha256").hexdigest()
    except OSError as error:
        return Row(cells, fault=f"the file cannot be read: {error.strerror}")
    return Row(cells, file=file)
