"""How likely the model found a text: log-probabilities of tokens, and confidence in JSON values."""

import math
from bisect import bisect_left, bisect_right

import numpy as np

from castwell.grammars.decoding.guide import Guide
from castwell.models.arrays import Logits
from castwell.models.protocol import TokenScore

_NEGLIGIBLE = math.log(1e-4)  # of the likeliest allowed token's probability
_MAX_RIVALS = 256


class Scorer:
    """Scores come from the model's own logits, before temperature, penalties and bias."""

    def __init__(self, guide: Guide, alternatives: int | None, gives_confidence: bool) -> None:
        """`alternatives` is how many to give for each token, or None for no log-probabilities."""
        self._guide = guide
        self._vocabulary = guide.output.vocabulary
        self._alternatives = alternatives
        self._gives_confidence = gives_confidence
        self.scores: list[TokenScore] = []
        self._allowed_logprobs: list[float] = []  # of each token, among those that were allowed

    def before_token(self, logits: Logits) -> None:
        """Call this before the guide takes a token, and `after_token` once it has."""
        self._logits = logits - logits.max()
        self._position = len(self._guide.output.tokens)
        if self._gives_confidence:
            self._log_allowed_mass = _log_sum(self._allowed_logits())

    def _allowed_logits(self) -> Logits:
        allowed = self._logits
        mask = self._guide.masks.compute_mask()
        if mask is None and self._is_refused(int(allowed.argmax())):
            mask = self._guide.masks.compute_first_byte_mask()  # or the rivals may all be refused
        if mask is not None:
            allowed = np.where(mask, allowed, -np.inf)
        rivals = np.flatnonzero(allowed >= allowed.max() + _NEGLIGIBLE)
        rivals = rivals[np.argsort(-allowed[rivals])[:_MAX_RIVALS]]
        # A mask allows more than the constraint does.
        return np.delete(allowed, list(filter(self._is_refused, rivals.tolist())))

    def _is_refused(self, token: int) -> bool:
        piece = self._vocabulary.tokens[token]
        return bool(piece) and not self._guide.output.cursor.advance(piece)

    def after_token(self) -> None:
        taken = self._guide.output.tokens[-1:]
        if self._guide.chose_to_end:
            taken = list(self._vocabulary.end_tokens)
        log_mass = _log_sum(self._logits[taken])
        # A slice also drops the entries of tokens that were rolled back.
        if self._gives_confidence:
            logprob = min(log_mass - self._log_allowed_mass, 0.0)
            self._allowed_logprobs[self._position :] = [logprob]
        if self._alternatives is not None:
            self.scores[self._position :] = [self._score(taken[0], log_mass, self._alternatives)]

    def _score(self, token: int, log_mass: float, alternatives: int) -> TokenScore:
        logits = self._logits
        pieces = self._vocabulary.tokens
        log_total = _log_sum(logits)
        best = []
        if alternatives:
            best = np.argpartition(-logits, alternatives)[:alternatives].tolist()
            best.sort(key=lambda other: -logits[other])
        others = [(pieces[other], float(logits[other]) - log_total) for other in best]
        return TokenScore(pieces[token], log_mass - log_total, others)

    def confidence(self) -> dict[str, float] | None:
        """For each JSON value, the probability of the tokens that overlap it."""
        if not self._gives_confidence:
            return None
        output = self._guide.output
        starts = [output.length_after(count) for count in range(len(self._allowed_logprobs))]
        sums = np.cumsum([0.0, *self._allowed_logprobs])
        confidence = {}
        for field in output.cursor.fields(ended=True):
            first = max(bisect_right(starts, field.start) - 1, 0)  # the caller may have begun it
            end = bisect_left(starts, field.end)
            confidence[field.pointer] = round(math.exp(sums[end] - sums[first]), 6)
        return confidence


def _log_sum(logits: Logits) -> float:
    top = float(logits.max(initial=-1e30))
    mass = float(np.exp(np.maximum(logits - top, -80)).sum())
    return top + math.log(max(mass, 1e-30))
