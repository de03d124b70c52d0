"""Maps a tuned model's confidence in a value to the chance that the value is right.

It is a logistic regression on log-odds. Beside the value's own, two things count:

- The least sure of the record's other values. Words that went to the wrong field make two
  mistakes, of which the model sees only the first.
- How sure the model usually is of that field. Where it often doubts, it is also wrong unawares.
"""

from collections import defaultdict
from statistics import fmean

import msgspec
import numpy as np
from numpy.typing import NDArray

Confidences = dict[str, float]  # of one record's single values, by pointer

# The weights are drawn toward these, so firmly. That matters with few mistakes to learn from.
_PRIOR_WEIGHTS = np.array([0.8, 0, 0.6, 0])
_PRIOR_PRECISIONS = np.array([8, 32, 8, 0.5])
_DOUBT = 0.003  # that every field is taken to have, however sure the model was of a few rows
_EPSILON = 1e-6  # replies are rounded to this
_NEWTON_STEPS = 100
_MAX_STEP = 0.2


class Calibration(msgspec.Struct):
    weights: tuple[float, ...]  # of the value, the least sure other, the field, and 1
    fields: dict[str, float]  # by key, its usual log-odds less the mean of all fields'

    def chances(self, confidences: Confidences) -> list[float]:
        chances: list[float] = _sigmoid(_features(confidences, self.fields) @ self.weights).tolist()
        return chances


def fit(records: list[tuple[Confidences, list[bool]]], keys: set[str]) -> Calibration | None:
    """Each record also says which of its values are right. `keys` are those of the schema."""
    records = [record for record in records if record[0]]
    if not records:
        return None
    fields = _usual_log_odds([confidences for confidences, _ in records], keys)
    features = np.concatenate([_features(confidences, fields) for confidences, _ in records])
    outcomes = np.concatenate([flags for _, flags in records])
    weights = _PRIOR_WEIGHTS.copy()
    for _ in range(_NEWTON_STEPS):
        chances = _sigmoid(features @ weights)
        pull = _PRIOR_PRECISIONS * (weights - _PRIOR_WEIGHTS)
        gradient = features.T @ (chances - outcomes) + pull
        curvature = (features.T * chances * (1 - chances)) @ features + np.diag(_PRIOR_PRECISIONS)
        step = np.linalg.solve(curvature, gradient)
        weights -= step * _MAX_STEP / max(np.abs(step).max(), _MAX_STEP)
    return Calibration(tuple(weights.tolist()), fields)


def _key_of(pointer: str) -> str:
    """A key stands for its field, wherever the schema has it."""
    return next(step for step in reversed(pointer.split("/")) if not step.isdigit())


def _usual_log_odds(records: list[Confidences], keys: set[str]) -> dict[str, float]:
    by_key = defaultdict[str, list[float]](list)
    for confidences in records:
        for pointer, confidence in confidences.items():
            if _key_of(pointer) in keys:  # any other is a text of the labelled rows
                by_key[_key_of(pointer)].append(confidence)
    usual = _log_odds([fmean(each) * (1 - _DOUBT) for each in by_key.values()])
    return {key: float(own - usual.mean()) for key, own in zip(by_key, usual, strict=True)}


def _features(confidences: Confidences, fields: dict[str, float]) -> NDArray[np.float64]:
    own = _log_odds(list(confidences.values()))
    others = np.zeros_like(own)
    if len(own) > 1:
        lowest, next_lowest = np.sort(own)[:2]
        others = np.where(own == lowest, next_lowest, lowest)
    usual = [fields.get(_key_of(pointer), 0) for pointer in confidences]
    return np.stack([own, others, np.array(usual), np.ones_like(own)], axis=1)


def _log_odds(confidences: list[float]) -> NDArray[np.float64]:
    chances = np.clip(confidences, _EPSILON, 1 - _EPSILON)
    log_odds: NDArray[np.float64] = np.log(chances / (1 - chances))
    return log_odds


def _sigmoid(log_odds: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.exp(-np.logaddexp(0, -log_odds), dtype=np.float64)
