"""Lets a model write a date or an amount as the prompt spells it, and converts it.

A model copies. Under `format: date`, one that begins to copy "14 March 2024" writes 1430-03-14.

1. `amounts.py`, `dates.py` and `times.py` find the *spellings* in a text, each with its `Meaning`.
2. `spellings.py` gathers them for one prompt, as a `Source` for each kind of value.
3. `cursor.py` wraps a constraint's cursor. Where that expects such a value, the model may write a
   source's spelling instead, and the constraint is fed the converted value.

So the model reads what it wrote, and the constraint and the caller get only converted text.
"""
