"""Gives a file's text, by its format. This runs only in a child process."""

import io
import re
import unicodedata
import zipfile
from email.message import Message

from castwell.app.documents import document as limits
from castwell.app.documents import kinds
from castwell.app.documents.document import Document, DocumentError
from castwell.app.documents.pictures import read_image

_HTML_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*<(?:!doctype html|html)\b", re.IGNORECASE)
_READABLE = "whole PDF, DOCX, HTML and text files, and JPEG, PNG, WebP, GIF and TIFF images"
_MAX_UNZIPPED_BYTES = 1 << 30
# What docx2python writes for a picture, and around a link's words.
_WORD_MARKUP = re.compile(r'----(?:media/|Image alt text-).*?(?:----|<)|<a href="[^"]*">|</a>')


def parse(content: bytes, media_type: str, encoding: str, with_scans: bool = False) -> Document:
    document = _parse(content, media_type, encoding, with_scans)
    if len(document.text) > limits.MAX_CHARACTERS:
        raise DocumentError(f"has over {limits.MAX_CHARACTERS:,} characters")
    if not (document.text.strip() or document.unread_pages or document.scans):
        raise DocumentError("has no text")
    text = unicodedata.normalize("NFC", document.text).replace("\r\n", "\n")
    return Document(text, document.unread_pages, document.scans)


def _parse(content: bytes, media_type: str, encoding: str, with_scans: bool) -> Document:
    header = Message()
    header["Content-Type"] = media_type
    kind = kinds.binary_kind(io.BytesIO(content))
    if kind == kinds.PDF or (kind is None and header.get_content_subtype() == "pdf"):
        from castwell.app.documents.pdf import read_pdf

        return read_pdf(content, with_scans)
    if kind == kinds.IMAGE:
        return read_image(content, with_scans)
    if kind == kinds.WORD:
        return Document(_read_word(content))
    if kind or "wordprocessingml" in media_type:
        kind = kind or "not a Word document"
        raise DocumentError(f"is {kind}; Castwell reads {_READABLE}")
    encoding = header.get_content_charset(encoding)
    if "html" in header.get_content_subtype() or _HTML_START.match(content):
        return Document(_read_html(content, encoding))
    return Document(_decode(content, encoding))


def _decode(content: bytes, encoding: str) -> str:
    try:
        text = content.decode(encoding).removeprefix("\ufeff")
    except UnicodeError, LookupError:
        text = None
    if text is None or "\0" in text:
        advice = "name its encoding, such as cp1252, with --encoding or as the URL's charset"
        raise DocumentError(f"is not text in {encoding}; {advice}")
    return text


def _read_html(content: bytes, encoding: str) -> str:
    from inscriptis import get_text
    from inscriptis.css_profiles import CSS_PROFILES
    from inscriptis.model.config import ParserConfig
    from w3lib.encoding import html_body_declared_encoding

    html = _decode(content, html_body_declared_encoding(content) or encoding)
    # The relaxed profile would put spaces around a span, even in the middle of a word.
    text: str = get_text(html, ParserConfig(css=CSS_PROFILES["strict"]))
    return re.sub(r" {3,}", "  ", text).strip()  # a table's padding costs tokens


def _read_word(content: bytes) -> str:
    """Headers come first and notes last. A table's row is one line."""
    from docx2python import docx2python

    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MAX_UNZIPPED_BYTES:
            raise DocumentError(f"unpacks to over {_MAX_UNZIPPED_BYTES >> 30} GiB")
    lines = []
    with docx2python(io.BytesIO(content), duplicate_merged_cells=False) as word:
        for table in word.document:
            for row in table:
                joiner = " " if len(row) > 1 else "\n"
                lines.append("\t".join(joiner.join(cell) for cell in row))
    return _WORD_MARKUP.sub("", "\n".join(lines)).strip()
