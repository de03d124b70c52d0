"""A file's text, and the limits on reading one. docs/extraction.md lists them for users."""

import msgspec

PAGE_END = "\f"

MAX_FILE_BYTES = 200 << 20
MAX_CHARACTERS = 5_000_000
MAX_PAGES = 5_000
SECONDS = 60  # of processor time
MEMORY_BYTES = 2 << 30


class Document(msgspec.Struct, frozen=True):
    text: str  # each page, if it has pages, ends in PAGE_END
    unread_pages: list[int] = []  # those that are scans, counted from 1


class Job(msgspec.Struct):
    """What a child process is given."""

    content: bytes
    media_type: str
    encoding: str
    seconds: float


class DocumentError(Exception):
    """The message goes on from "the file", as in "is encrypted"."""
