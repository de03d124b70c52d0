"""A tool's arguments in a model's own syntax, which the schema and the caller get as JSON.

`moves.py` pairs each piece of a syntax with its JSON. `cursor.py` follows those pairs from the
model's text to the schema's cursor, and back for endings and hints.
"""
