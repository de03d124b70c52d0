"""Turns a document into one record, with the source of each value.

1. `asking.py` rewrites the schema, so that every key is asked and any may be found absent.
2. `extractor.py` has a worker write a record for each part of the document.
   A scanned page is a part too, which `scans.py` shows as an image, and `questions.py` checks.
3. `sources.py` picks the place of each value, and `merging.py` joins the parts' records.
4. `classifying.py` scores the enums that the document's words do not settle.
"""
