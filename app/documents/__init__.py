"""Turns a file into text: a PDF, a Word document, HTML, Markdown or plain text."""
