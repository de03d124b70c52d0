"""A file's text, and the limits on reading one. docs/extraction.md lists them for users."""

import msgspec

PAGE_END = "\f"

MAX_FILE_BYTES = 200 << 20
MAX_CHARACTERS = 5_000_000
MAX_PAGES = 5_000
MAX_SCANS = 100
SECONDS = 60  # of processor time
MEMORY_BYTES = 2 << 30


class Document(msgspec.Struct, frozen=True):
    text: str  # each page, if it has pages, ends in PAGE_END
    unread_pages: list[int] = []  # scans, counted from 1, unless they were asked for
    scans: dict[int, bytes] = {}  # if they were, an image file for each, by page

    @property
    def has_text(self) -> bool:
        """A stamp on a scanned page does not count."""
        scanned = {*self.unread_pages, *self.scans}
        pages = enumerate(self.text.split(PAGE_END), start=1)
        return any(text.strip() for page, text in pages if page not in scanned)


class Job(msgspec.Struct):
    """What a child process is given."""

    content: bytes
    media_type: str
    encoding: str
    with_scans: bool
    seconds: float


class DocumentError(Exception):
    """The message goes on from "the file", as in "is encrypted"."""
