"""How likely the model found the tokens of a text: their log-probabilities, and confidence in JSON values."""

import math
from bisect import bisect_left, bisect_right

import numpy as np

from castwell.grammars.decoding.guide import Guide
from castwell.grammars.vocabulary import Vocabulary
from castwell.models.arrays import Logits
from castwell.models.protocol import TokenScore

_NEGLIGIBLE = math.log(1e-4)  # of the likeliest allowed token's probability
_MOST_RIVALS = 256


class Scorer:
    """Scores come from the model's own logits, before temperature, penalties and bias."""

    def __init__(self, vocabulary: Vocabulary, alternatives: int | None, confidence: bool) -> None:
        self._vocabulary, self._alternatives, self._confidence = (
            vocabulary,
            alternatives,
            confidence,
        )
        self.scores: list[TokenScore] = []
        self._shares: list[
            tuple[int, float]
        ] = []  # where each token starts, and its log-probability among the allowed

    def before(self, guide: Guide, logits: Logits) -> None:
        """Call this before the guide takes a token, and `after` once it has."""
        self._logits, self._position, self._start = (
            logits - logits.max(),
            len(guide.tokens),
            len(guide.text),
        )
        if self._confidence:
            mask, cursor, pieces = guide.mask(), guide.cursor, self._vocabulary.tokens
            allowed = self._logits if mask is None else np.where(mask, self._logits, -np.inf)
            rivals = np.flatnonzero(allowed >= allowed.max() + _NEGLIGIBLE)
            likeliest = rivals[np.argsort(-allowed[rivals])[:_MOST_RIVALS]]
            # A mask allows more than the constraint does.
            refused = [
                token for token in likeliest if pieces[token] and not cursor.advance(pieces[token])
            ]
            self._allowed = np.delete(allowed, refused)

    def after(self, guide: Guide) -> None:
        logits, pieces = self._logits, self._vocabulary.tokens
        taken = list(self._vocabulary.ends) if guide.chose_to_end else guide.tokens[-1:]
        if self._confidence:
            share = min(_log_sum(logits[taken]) - _log_sum(self._allowed), 0.0)
            self._shares[self._position :] = [(self._start, share)]
        if (count := self._alternatives) is not None:
            total = _log_sum(logits)
            best = (
                sorted(np.argpartition(-logits, count)[:count], key=lambda token: -logits[token])
                if count
                else []
            )
            others = [(pieces[token], float(logits[token]) - total) for token in best]
            self.scores[self._position :] = [
                TokenScore(pieces[taken[0]], _log_sum(logits[taken]) - total, others)
            ]

    def confidence(self, guide: Guide) -> dict[str, float] | None:
        """For each JSON value, the product of the shares of the tokens that overlap it."""
        if not self._confidence:
            return None
        starts = [start for start, _ in self._shares]
        sums = np.cumsum([0.0, *(share for _, share in self._shares)])
        return {
            pointer: round(
                math.exp(sums[bisect_left(starts, end)] - sums[bisect_right(starts, start) - 1]), 6
            )
            for pointer, start, end in guide.cursor.fields(ended=True)
        }


def _log_sum(logits: Logits) -> float:
    top = float(logits.max(initial=-1e30))
    return top + math.log(max(float(np.exp(np.maximum(logits - top, -80)).sum()), 1e-30))
