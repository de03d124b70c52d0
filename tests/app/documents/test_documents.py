import io
import random

import pytest
from PIL import Image

from castwell.app.documents import document as limits
from castwell.app.documents.document import DocumentError
from castwell.app.documents.parsing import parse
from castwell.app.documents.pool import DocumentPool
from tests.app.documents.files import SCAN, pdf, word
from tests.models.vision.tiny import file_of, noise


def read(content, media_type=""):
    return parse(content, media_type, "UTF-8")


def lines_of(content):
    return [line for line in read(content).text.splitlines() if line]


def test_columns_are_read_in_turn_and_a_table_by_rows_whatever_order_they_were_drawn_in():
    title = "A title that runs right across both of the columns of this page, and on beyond them"
    left = [f"the left column has line {number}" for number in range(4)]
    right = [f"the right column has line {number}" for number in range(4)]
    table = [("Tea", "2.50"), ("Milk", "1.20"), ("Jam", "3.10")]
    drawn = [(50, 60, title), (50, 200, title)]
    for row in range(4):
        drawn += [(50, 100 + 12 * row, left[row]), (320, 100 + 12 * row, right[row])]
    for row, (name, price) in enumerate(table):
        drawn += [(50, 240 + 12 * row, name), (320, 240 + 12 * row, price)]
    for seed in range(3):
        random.Random(seed).shuffle(drawn)
        assert lines_of(pdf(drawn)) == [title, *left, *right, title, *map("\t".join, table)]


def test_a_scanned_page_is_reported_and_a_blank_one_is_not():
    document = read(pdf("One", SCAN, [], "Four"))
    assert [page.strip() for page in document.text.split("\f")] == ["One", "", "", "Four", ""]
    assert document.unread_pages == [2]


def test_scanned_pages_become_images_when_they_are_asked_for():
    content = pdf("One", SCAN, [], SCAN)
    document = parse(content, "", "UTF-8", with_scans=True)
    assert (list(document.scans), document.unread_pages) == ([2, 4], [])
    page = Image.open(io.BytesIO(document.scans[4]))
    assert (page.height, page.getpixel((700, 700))) == (2048, (200, 200, 200))
    assert document.has_text
    assert not read(pdf(SCAN, SCAN)).has_text
    with pytest.raises(DocumentError, match="over 100 scanned pages"):
        parse(pdf(*[SCAN] * 101), "", "UTF-8", with_scans=True)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "GIF", "TIFF"])
def test_an_image_file_is_a_scan(kind):
    content = file_of(noise(0), kind)
    assert (read(content).unread_pages, read(content).has_text) == ([1], False)
    scans = parse(content, "", "UTF-8", with_scans=True).scans
    assert [Image.open(io.BytesIO(scan)).size for scan in scans.values()] == [(48, 32)]


def test_a_tiff_has_a_page_for_each_frame():
    content = file_of(noise(0), "TIFF", save_all=True, append_images=[noise(1, 20, 30)])
    scans = parse(content, "", "UTF-8", with_scans=True).scans
    assert Image.open(io.BytesIO(scans[2])).size == (20, 30)


def test_a_word_document_gives_its_header_paragraphs_and_rows():
    content = word("Dear Zoë <a> & co,", header="Acme Ltd", table=[["Tea", "2.50"], ["Jam", "3"]])
    assert lines_of(content) == ["Acme Ltd", "Dear Zoë <a> & co,", "Tea\t2.50", "Jam\t3"]


def test_html_gives_what_a_reader_sees():
    html = '<meta charset="cp1252"><style>p{}</style><script>x</script><p>Zo<b>ë</b> &amp; I</p>'
    assert read(html.encode("cp1252"), "text/html").text == "Zoë & I"
    assert read(b"<!DOCTYPE html><p>a<p>b").text.split() == ["a", "b"]


def test_text_is_the_same_however_it_was_saved():
    assert read("\ufeff# Zoe\u0308\r\n<b>".encode(), "text/markdown").text == "# Zoë\n<b>"
    assert read("Zoë".encode("utf-16"), "text/plain;charset=utf-16").text == "Zoë"


@pytest.mark.parametrize(
    ("content", "media_type", "words"),
    [
        (lambda: pdf("Ada", password="x"), "", "is encrypted"),
        (lambda: pdf("Ada")[:300], "", "is damaged"),
        (lambda: b"", "application/pdf", "is damaged"),
        (word, "", "has no text"),
        (lambda: word("Ada")[:500], "", "a ZIP archive"),
        (lambda: b"\x89PNG\r\n", "", "is damaged"),
        (lambda: b"\0\0\0\x18ftypheic", "", "is an HEIC or AVIF image"),
        (lambda: b"Zo\xeb", "", "is not text in UTF-8"),
        (lambda: b"a" * (limits.MAX_CHARACTERS + 1), "", "has over"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(content, media_type, words):
    with pytest.raises(DocumentError, match=words):
        read(content(), media_type)


async def test_a_file_that_takes_too_long_fails_alone():
    pool = DocumentPool(seconds=0.5)
    try:
        with pytest.raises(DocumentError, match=r"takes over 0\.5 seconds"):
            await pool.read(b"<html>" + b"<p>a</p>" * 2_000_000, "")
        assert (await pool.read(b"Ada", "")).text == "Ada"
    finally:
        pool.close()
