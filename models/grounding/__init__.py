"""Steers an extraction by its document, and says what supports each value.

The cursor in `grammars/grounding` makes a quote a stretch of the document. But a model that wants
to write something else must not be forced onto a stretch. So:

1. `moves.py` turns the tokens that the model wants into texts that the cursor allows, and
   `favourites.py` weighs those by the document. `grounder.py` samples among them.
2. `trail.py` remembers how willing the model was at each token.
3. `review.py` takes back a value that the model did not want or that `verdicts.py` cannot find.

`weights.py` says how far all this overrules a model that has been taught its task, and one that
has not.
"""
