"""Ranks the tokens that may come next in one request, by its sampling settings."""

import copy
import secrets
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from castwell.grammars.cursor import Cursor
from castwell.grammars.decoding.guide import Guide
from castwell.models.arrays import Logits, TokenIds
from castwell.models.protocol import Sampling
from castwell.models.sampling.noise import noisy
from castwell.models.sampling.refusals import CONTENDERS, Contenders, find_refused
from castwell.models.sampling.rules import penalised, within_top_p

BAN = -100  # a `logit_bias` this low forbids the token outright

_QUICK_TRIES = 6  # before it pays to sort the vocabulary
_MAX_CHECKED = 1024  # tokens, before truncating
_WORTH_SIFTING = 256  # tokens; trying fewer is quicker than finding which first bytes are allowed


class Adjustments(NamedTuple):
    """Penalties and biases, for the few tokens that have any."""

    tokens: TokenIds  # in ascending order
    penalties: Logits  # the repetition penalty of each
    offsets: Logits  # what to add to its logit after that


@cache
def _every_token(size: int) -> TokenIds:
    return np.arange(size)


def _first_given(*values: float | None) -> float:
    return next(value for value in values if value is not None)


class Sampler:
    def __init__(
        self, asked: Sampling, defaults: Sampling, prompt: list[int], vocabulary_size: int
    ) -> None:
        self._asked = asked
        self.vocabulary_size = vocabulary_size
        self.temperature = _first_given(asked.temperature, defaults.temperature, 1)
        self.top_k = int(_first_given(asked.top_k, defaults.top_k, 0))
        self.top_p = _first_given(asked.top_p, defaults.top_p, 1)
        self.min_p = _first_given(asked.min_p, defaults.min_p, 0)
        self._repetition_penalty = _first_given(
            asked.repetition_penalty, defaults.repetition_penalty, 1
        )
        self.seed = self._seed_for(0)

        has_cutoff = self.top_k > 0 or self.top_p < 1 or self.min_p > 0
        self.truncates = has_cutoff and self.temperature > 0
        self._penalises = bool(
            asked.presence_penalty or asked.frequency_penalty or self._repetition_penalty != 1
        )
        self.adjusts = self._penalises or bool(asked.logit_bias)
        self._fixed = self._fixed_adjustments(prompt)

    def _seed_for(self, sample: int) -> int:
        if self._asked.seed is None:
            return secrets.randbits(63)
        return self._asked.seed ^ sample

    def for_sample(self, sample: int) -> Sampler:
        """Return a sampler that shares this one's tables, and has a seed of its own."""
        sampler = copy.copy(self)
        sampler.seed = self._seed_for(sample)
        return sampler

    def _fixed_adjustments(self, prompt: list[int]) -> Adjustments:
        """Work out once those that do not depend on the output."""
        biases = self._asked.logit_bias
        biased = np.array(list(biases), np.int64)
        repeated = np.array(prompt if self._repetition_penalty != 1 else [], np.int64)
        tokens = np.union1d(biased, repeated)
        penalties = np.ones(len(tokens), np.float32)
        penalties[tokens.searchsorted(repeated)] = self._repetition_penalty
        offsets = np.zeros(len(tokens), np.float32)
        offsets[tokens.searchsorted(biased)] = list(biases.values())
        return Adjustments(tokens, penalties, offsets)

    def adjustments(self, output: list[int]) -> Adjustments:
        fixed = self._fixed
        if not self._penalises:
            return fixed
        written, counts = np.unique(np.array(output, np.int64), return_counts=True)
        indexes = fixed.tokens.searchsorted(written)
        is_new = indexes == fixed.tokens.searchsorted(written, side="right")
        tokens = np.insert(fixed.tokens, indexes[is_new], written[is_new])
        penalties = np.insert(fixed.penalties, indexes[is_new], 1)
        offsets = np.insert(fixed.offsets, indexes[is_new], 0)

        indexes = tokens.searchsorted(written)
        penalties[indexes] = self._repetition_penalty
        offsets[indexes] -= self._asked.presence_penalty + self._asked.frequency_penalty * counts
        return Adjustments(tokens, penalties, offsets)

    def needs_mask(self, cursor: Cursor) -> bool:
        return self.truncates or cursor.needs_mask

    def ranked(self, guide: Guide, logits_of: Callable[[TokenIds | None], Logits]) -> Iterator[int]:
        """Yield tokens, best first. The caller stops at the first that the guide takes."""
        candidates, scores = self._masked_logits(guide, logits_of)
        if not len(candidates):
            return
        position = len(guide.output.tokens)
        if self.truncates:
            # Offering these changes no choice, but may show the guide a dead end.
            yield from self._strike_refused(candidates, scores, guide)[:_QUICK_TRIES]
            if scores.max() == -np.inf:
                return
            kept = self._truncate(scores)
            sampled = noisy(scores[kept], candidates[kept], self.temperature, self.seed, position)
            yield from map(int, candidates[kept[np.argsort(-sampled)]])
            scores[kept] = -np.inf  # the guide took none, so the likeliest of the rest must do
        elif self.temperature > 0:
            scores = noisy(scores, candidates, self.temperature, self.seed, position)
        yield from _best_first(candidates, scores, guide)

    def adjusted(
        self,
        logits_of: Callable[[TokenIds | None], Logits],
        tokens: TokenIds | None,
        output: list[int],
    ) -> Logits:
        """Return the whole vocabulary's logits, with penalties and biases.

        If `tokens` are given, only theirs are computed, and the others are -inf.
        """
        if tokens is None:
            logits = logits_of(None)
        else:
            logits = np.full(self.vocabulary_size, -np.inf, np.float32)
            logits[tokens] = logits_of(tokens)
        if self.adjusts:
            self._adjust(logits, _every_token(self.vocabulary_size), output)
        return logits

    def order(self, tokens: TokenIds, logits: Logits, position: int) -> list[int]:
        """Sample among a few tokens whose logits are adjusted. Return indexes, best first."""
        kept = np.arange(len(tokens))
        if self.truncates and len(tokens):
            kept = self._truncate(logits)
        scores = logits[kept]
        if self.temperature > 0:
            scores = noisy(scores, tokens[kept], self.temperature, self.seed, position)
        return list(map(int, kept[np.argsort(-scores, kind="stable")]))

    def _masked_logits(
        self, guide: Guide, logits_of: Callable[[TokenIds | None], Logits]
    ) -> tuple[TokenIds, Logits]:
        """Return candidates and their adjusted logits. If few are allowed, only those are read."""
        output = guide.output
        allows_many = output.cursor.allows_many_tokens
        mask = guide.masks.compute_mask() if self.needs_mask(output.cursor) else None
        if mask is None or allows_many:
            candidates = _every_token(self.vocabulary_size)
            logits = logits_of(None)
        else:
            candidates = np.flatnonzero(mask)
            logits = logits_of(candidates)
        if not allows_many and output.tokens and len(candidates) > self.vocabulary_size // 4:
            guide.masks.are_loose = True

        if self.adjusts and len(candidates):
            self._adjust(logits, candidates, output.tokens)
        if mask is not None and allows_many:
            np.putmask(logits, ~mask, -np.inf)
        return candidates, logits

    def _adjust(self, logits: Logits, candidates: TokenIds, output: list[int]) -> None:
        tokens, penalties, offsets = self.adjustments(output)
        indexes = tokens
        if len(candidates) < self.vocabulary_size:
            indexes = np.minimum(candidates.searchsorted(tokens), len(candidates) - 1)
        is_candidate = candidates[indexes] == tokens
        adjusted = penalised(logits[indexes], penalties, offsets)
        logits[indexes[is_candidate]] = adjusted[is_candidate]

    def are_all_allowed(self, contenders: Contenders, guide: Guide) -> bool:
        """Whether truncating over the mask gives what truncating over the constraint would."""
        refused, is_complete = find_refused(contenders, guide, self.temperature, self.top_k)
        return is_complete and not refused

    def _strike_refused(self, candidates: TokenIds, logits: Logits, guide: Guide) -> list[int]:
        """Take out likely tokens that the guide refuses. Return those that were the likeliest."""
        if guide.allows_any_text:
            return []
        likeliest: list[int] = []
        for count in (CONTENDERS, _MAX_CHECKED):
            best = _top_indexes(logits, count)
            contenders = Contenders(candidates[best].tolist(), logits[best].tolist())
            refused, is_complete = find_refused(contenders, guide, self.temperature, self.top_k)
            logits[best[refused]] = -np.inf
            if count == CONTENDERS:
                leading = [rank for place, rank in enumerate(refused) if rank == place]
                likeliest = [contenders.tokens[rank] for rank in leading]
            if is_complete or len(best) == len(logits):
                break
            logits[~guide.masks.compute_first_byte_mask()[candidates]] = -np.inf
        return likeliest

    def _truncate(self, logits: Logits) -> TokenIds:
        """Apply min_p, top_k and top_p, in that order, and return the indexes that are left."""
        scaled = (logits - logits.max()) / np.float32(max(self.temperature, 1e-6))
        weights = np.exp(np.maximum(scaled, -80))
        # The tokens under this floor weigh less together than top_p cuts off: they need no sorting.
        floor = (1 - self.top_p) / len(logits) if self.top_k <= 0 else 0
        kept = np.flatnonzero(weights >= max(self.min_p, floor, 1e-30))
        if 0 < self.top_k < len(kept):
            kept = kept[np.argpartition(-weights[kept], self.top_k - 1)[: self.top_k]]
        if self.top_p >= 1:
            return kept

        kept = kept[np.argsort(-weights[kept])]
        only_floor_applied = self.top_k <= 0 and self.min_p <= floor
        total = weights.sum() if only_floor_applied else weights[kept].sum()
        count = np.count_nonzero(within_top_p(weights[kept], self.top_p, total))
        return kept[: max(count, 1)]


def _top_indexes(logits: Logits, count: int) -> TokenIds:
    """Return those of the largest logits, in order."""
    indexes = np.arange(len(logits))
    if count < len(logits):
        indexes = np.argpartition(-logits, count)[:count]
    return indexes[np.argsort(-logits[indexes], kind="stable")]


def _best_first(candidates: TokenIds, scores: Logits, guide: Guide) -> Iterator[int]:
    for _ in range(_QUICK_TRIES):
        best = scores.argmax()
        if scores[best] == -np.inf:
            return
        yield int(candidates[best])
        scores[best] = -np.inf

    is_left = scores > -np.inf
    if len(candidates) > _WORTH_SIFTING:
        is_left &= guide.masks.compute_first_byte_mask()[candidates]
    left = np.flatnonzero(is_left)
    yield from map(int, candidates[left[np.argsort(-scores[left])]])
