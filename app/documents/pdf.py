"""Reads a PDF page by page: its text, and the pages that are scans."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import pypdfium2
from pypdfium2 import raw

from castwell.app.documents import document as limits
from castwell.app.documents.document import PAGE_END, Document, DocumentError
from castwell.app.documents.pictures import PAGE_PIXELS, page_file, refuse_too_many
from castwell.app.documents.reading_order import Box, in_reading_order

_LINE_END_HYPHEN = "\x02"  # PDFium's mark for one, which it follows with no line break
_WORD = re.compile(r"[^\s\x02]+\x02?")
_SPLIT_WORD = re.compile(r"\x02\n(?=[a-zß-ÿ])")
_LIGATURE = re.compile("[\ufb00-\ufb06]")
_UNPRINTABLE = re.compile("[\0\ufffe\uffff]")
_STAMP_CHARACTERS = 80  # a scan may have so many, such as a page number or a scanner's name
_SCAN_SHARE = 0.5  # of the page, that its picture covers
_OUTLINED_LETTERS = 200  # so many drawings on a page without text may be text
_MAX_TURNED_SHARE = 0.2


def read_pdf(content: bytes, with_scans: bool) -> Document:
    pages = []
    unread = []
    characters = 0
    with closing(_open(content)) as pdf:
        if len(pdf) > limits.MAX_PAGES:
            raise DocumentError(f"has over {limits.MAX_PAGES:,} pages")
        pdf.init_forms()
        for index in range(len(pdf)):
            with closing(_page_with_form(pdf, index)) as page:
                text = _text_of(page)
                if _is_scan(page, text):
                    unread.append(index + 1)
            pages.append(f"{text}\n{PAGE_END}")
            characters += len(text)
            if characters > limits.MAX_CHARACTERS:
                break
        if not with_scans:
            return Document("".join(pages), unread)
        refuse_too_many(len(unread))
        return Document("".join(pages), scans={page: _image_of(pdf, page) for page in unread})


def _image_of(pdf: Any, number: int) -> bytes:
    with closing(pdf[number - 1]) as page:
        return page_file(page.render(scale=PAGE_PIXELS / max(page.get_size())).to_pil())


def _open(content: bytes) -> Any:
    try:
        return pypdfium2.PdfDocument(content)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise DocumentError("is encrypted; save a copy without a password") from None
        raise DocumentError("is damaged, or is no PDF") from None


def _page_with_form(pdf: Any, index: int) -> Any:
    """What was typed into a form becomes part of the page's text."""
    if pdf.formenv:
        with closing(pdf[index]) as page:
            page.flatten()
    return pdf[index]


def _text_of(page: Any) -> str:
    with closing(page.get_textpage()) as text_page:
        codes = (raw.FPDFText_GetUnicode(text_page, at) for at in range(text_page.count_chars()))
        text = "".join(chr(min(code, 0x10FFFF)) for code in codes)
        words = list(_words(text_page, text))
    turned = sum(word is None for word in words)
    is_right_to_left = any(unicodedata.bidirectional(each) in ("R", "AL") for each in set(text))
    # For other layouts, the order in which the text was drawn is the better guess.
    if not (is_right_to_left or turned > _MAX_TURNED_SHARE * len(words)):
        upright = in_reading_order([word for word in words if word])
        pairs = zip(_WORD.findall(text), words, strict=True)
        text = "\n".join([upright, " ".join(each for each, word in pairs if not word)])
    return _cleaned(text)


def _words(text_page: Any, text: str) -> Iterator[Box | None]:
    """Yield None for a word that is not upright."""
    for word in _WORD.finditer(text):
        angle = raw.FPDFText_GetCharAngle(text_page, word.start())
        left, bottom, _, top = text_page.get_charbox(word.start(), loose=True)
        right = text_page.get_charbox(word.end() - 1, loose=True)[2]
        is_upright = not 0.5 < angle < 5.8  # radians; italics may be slanted a little
        yield Box(word[0], left, max(left, right), -top, -bottom) if is_upright else None


def _cleaned(text: str) -> str:
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # joins pairs
    text = _SPLIT_WORD.sub("", text).replace(_LINE_END_HYPHEN, "-")
    text = _LIGATURE.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    return _UNPRINTABLE.sub("", text).replace(PAGE_END, " ").strip()


def _is_scan(page: Any, text: str) -> bool:
    if len(text) > _STAMP_CHARACTERS:
        return False
    width, height = page.get_size()
    covered = 0.0
    drawings = 0
    for item in page.get_objects():
        drawings += item.type == raw.FPDF_PAGEOBJ_PATH
        if item.type == raw.FPDF_PAGEOBJ_IMAGE:
            left, bottom, right, top = item.get_bounds()
            covered += (right - left) * (top - bottom)
    if text:
        return bool(covered > _SCAN_SHARE * width * height)
    return covered > 0 or drawings >= _OUTLINED_LETTERS
