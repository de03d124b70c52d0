"""Maps a tuned model's confidence in a value to the chance that the value is right.

It is a logistic regression. Doubt about one value counts against the record's others, as words
that went to the wrong field make two mistakes, of which the model sees only the first.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Weights = tuple[float, float, float]  # of a value's own log-odds, of the lowest other's, and of 1

_UNCHANGED: Weights = (1, 0, 0)
# How firmly the weights are drawn to those. It matters only with few mistakes to learn from.
_PRIOR_PRECISIONS = np.array([4, 16, 0.5])
_EPSILON = 1e-6  # replies are rounded to this
_NEWTON_STEPS = 100
_MAX_STEP = 0.2


def calibrated(confidences: list[float], weights: Weights) -> list[float]:
    """`confidences` are those of one record's single values."""
    chances: list[float] = _sigmoid(_features(confidences) @ weights).tolist()
    return chances


def fit(records: Iterable[list[tuple[float, bool]]]) -> Weights:
    """For each record, give each single value's confidence and whether it was right."""
    filled = list(filter(None, records))
    if not filled:
        return _UNCHANGED
    features = np.concatenate([_features([each for each, _ in record]) for record in filled])
    outcomes = np.array([is_right for record in filled for _, is_right in record])
    weights = np.array(_UNCHANGED, float)
    for _ in range(_NEWTON_STEPS):
        chances = _sigmoid(features @ weights)
        gradient = features.T @ (chances - outcomes) + _PRIOR_PRECISIONS * (weights - _UNCHANGED)
        curvature = (features.T * chances * (1 - chances)) @ features + np.diag(_PRIOR_PRECISIONS)
        step = np.linalg.solve(curvature, gradient)
        weights -= step * _MAX_STEP / max(np.abs(step).max(), _MAX_STEP)
    own, others, constant = weights.tolist()
    return own, others, constant


def _features(confidences: list[float]) -> NDArray[np.float64]:
    chances = np.clip(confidences, _EPSILON, 1 - _EPSILON)
    log_odds = np.log(chances / (1 - chances))
    others = np.zeros_like(log_odds)
    if len(log_odds) > 1:
        lowest, next_lowest = np.sort(log_odds)[:2]
        others = np.where(log_odds == lowest, next_lowest, lowest)
    return np.stack([log_odds, others, np.ones_like(log_odds)], axis=1)


def _sigmoid(log_odds: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.exp(-np.logaddexp(0, -log_odds), dtype=np.float64)
