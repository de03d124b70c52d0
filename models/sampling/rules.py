"""The arithmetic of sampling, written once for numpy arrays on the host and tensors on a device."""

from typing import Any

# Both kinds of array have the operators and the few methods that are used here.
Array = Any


def penalised(logits: Array, penalties: Array, offsets: Array) -> Array:
    """Apply the repetition penalty, which lowers a logit of either sign, and add the offsets."""
    return logits.clip(min=0) / penalties + logits.clip(max=0) * penalties + offsets


def within_top_p(weights: Array, top_p: Array | float, total: Array | float) -> Array:
    """`weights` are sorted, largest first. Mark each that is needed to reach `top_p` of `total`."""
    weight_before = weights.cumsum(-1) - weights
    return weight_before < top_p * total
