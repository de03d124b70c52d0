"""Maps a tuned model's confidence in a value to the chance that the value is right.

It is Platt scaling, after two corrections that a few held-out mistakes could not teach.
"""

import msgspec
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Rated = list[tuple[float, bool]]  # confidences, each with whether its subject was right

# Stored calibrations were fitted with these two.
_SOFTENING = 0.8  # of the log-odds, as a tuned model is too sure
# Words that went to the wrong field make two mistakes, of which the model sees only one. So this
# share of a value's doubt also falls on the record's others.
_SHARED_DOUBT = 0.1

# The slope and the intercept are drawn toward no change, so firmly. That matters with few rows.
_PRIOR_WEIGHTS = np.array([1.0, 0.0])
_PRIOR_PRECISIONS = np.array([50, 15])
_EPSILON = 1e-6  # replies are rounded to this
_NEWTON_STEPS = 100
_MAX_STEP = 0.2


class Calibration(msgspec.Struct):
    slope: float
    intercept: float

    def chances(self, confidences: list[float]) -> list[float]:
        """`confidences` are those of one record's single values."""
        log_odds = self.slope * _corrected_log_odds(confidences) + self.intercept
        chances: list[float] = _sigmoid(log_odds).tolist()
        return chances


def fit(records: list[Rated]) -> Calibration | None:
    """A record has each single value's confidence, and whether that value is right."""
    outcomes = [is_right for record in records for _, is_right in record]
    if not outcomes:
        return None
    by_record = ([confidence for confidence, _ in record] for record in records)
    log_odds = np.concatenate(list(map(_corrected_log_odds, by_record)))
    features = np.stack([log_odds, np.ones_like(log_odds)], axis=1)
    weights = _PRIOR_WEIGHTS.copy()
    for _ in range(_NEWTON_STEPS):
        chances = _sigmoid(features @ weights)
        pull = _PRIOR_PRECISIONS * (weights - _PRIOR_WEIGHTS)
        gradient = features.T @ (chances - outcomes) + pull
        curvature = (features.T * chances * (1 - chances)) @ features + np.diag(_PRIOR_PRECISIONS)
        step = np.linalg.solve(curvature, gradient)
        weights -= step * _MAX_STEP / max(np.abs(step).max(), _MAX_STEP)
    return Calibration(*weights.tolist())


def _corrected_log_odds(confidences: list[float]) -> Floats:
    doubts = _sigmoid(-_SOFTENING * _log_odds(np.array(confidences)))
    mean_of_others = (doubts.sum() - doubts) / max(len(doubts) - 1, 1)
    return _log_odds((1 - doubts) * (1 - _SHARED_DOUBT * mean_of_others))


def _log_odds(chances: Floats) -> Floats:
    chances = np.clip(chances, _EPSILON, 1 - _EPSILON)
    log_odds: Floats = np.log(chances / (1 - chances))
    return log_odds


def _sigmoid(log_odds: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -log_odds), dtype=np.float64)
