"""How far the document overrules the model. docs/architecture.md tells how these were chosen."""

from typing import NamedTuple


class Weights(NamedTuple):
    null: float  # multiplies the probability of null
    evidence: float  # the power to which the weights of favourites and of layout are raised
    min_willingness: float  # for a value that may be null
    min_required_willingness: float  # for one that the schema says is there
    min_quote_confidence: float
    min_inferred_confidence: float


# A small model that has written one null goes on with nulls. So it tries a value, unless it is all
# but sure, and the document decides.
UNTAUGHT = Weights(0.01, 1, 0.1, 0.02, 0.12, 0.8)
# Examples or tuning have shown it when a value is null, and what a value looks like.
TAUGHT = Weights(1, 0, 0.02, 0.0001, 0, 0)
