"""Holds a record's values to a document.

- `stretches.py` indexes the document, and `cursor.py` lets a string be only a stretch of it.
- `mentions.py` finds where the document states any other value: a number, a date or an option.

A document is no part of the compiled schema, so a new one costs no compilation.
"""
