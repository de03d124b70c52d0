"""Turns a file into text: a PDF, a Word document, HTML, Markdown or plain text.

A photo or a scanned page has no text, and becomes an image for a vision model.
"""
