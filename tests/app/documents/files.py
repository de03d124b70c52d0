"""Makes documents with libraries other than those that read them."""

import io

import docx
from fpdf import FPDF
from PIL import Image

SCAN = object()


def pdf(*pages, password=None):
    """A page is a text, a list of (x, y, text) in the order to draw them, or SCAN."""
    document = FPDF(unit="pt")
    document.set_font("Helvetica", size=10)
    if password:
        document.set_encryption(owner_password="owner", user_password=password)
    for page in pages:
        document.add_page()
        if page is SCAN:
            document.image(Image.new("L", (60, 80), 200), 0, 0, 590, 800)
        elif isinstance(page, str):
            document.multi_cell(0, 12, page)
        else:
            for x, y, text in page:
                document.text(x, y, text)
    return bytes(document.output())


def word(*paragraphs, header=None, table=()):
    document = docx.Document()
    if header:
        document.sections[0].header.paragraphs[0].text = header
    for paragraph in paragraphs:
        document.add_paragraph(paragraph)
    if table:
        grid = document.add_table(len(table), len(table[0]))
        for row, texts in zip(grid.rows, table, strict=True):
            for cell, text in zip(row.cells, texts, strict=True):
                cell.text = text
        picture = io.BytesIO()
        Image.new("L", (4, 4)).save(picture, "PNG")
        document.add_picture(picture)
    content = io.BytesIO()
    document.save(content)
    return content.getvalue()
