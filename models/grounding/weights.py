"""How far the document overrules the model. docs/architecture.md tells how these were chosen."""

from typing import NamedTuple

from castwell.models.protocol import Teacher


class Weights(NamedTuple):
    null: float  # multiplies the probability of null
    evidence: float  # the power to which the weights of favourites and of layout are raised
    min_willingness: float  # for a value that may be null
    min_required_willingness: float  # for one that the schema says is there
    min_quote_confidence: float
    min_inferred_confidence: float


_TUNED = Weights(
    null=1,
    evidence=0.5,
    min_willingness=0.02,
    min_required_willingness=0.0001,
    min_quote_confidence=0,
    min_inferred_confidence=0,
)

# A small model that has written one null goes on with nulls. So untaught it tries a value, unless
# it is all but sure, and the document decides.
WEIGHTS: dict[Teacher, Weights] = {
    "none": Weights(
        null=0.01,
        evidence=1,
        min_willingness=0.1,
        min_required_willingness=0.02,
        min_quote_confidence=0.12,
        min_inferred_confidence=0.8,
    ),
    "examples": _TUNED._replace(null=0.3, evidence=1, min_inferred_confidence=0.5),
    "tuning": _TUNED,
}
