"""Picks a request's next token from logits, among those that its guide takes."""

import copy
import secrets
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from castwell.grammars.cursor import Cursor
from castwell.grammars.decoding.guide import Guide
from castwell.models.arrays import Logits, TokenIds
from castwell.models.protocol import Sampling
from castwell.models.sampling.noise import noisy

BAN = -100  # a `logit_bias` this low forbids the token outright

_QUICK_TRIES = 6  # before it pays to sort the vocabulary


@cache
def _every_token(size: int) -> TokenIds:
    return np.arange(size)


class Sampler:
    def __init__(
        self, asked: Sampling, defaults: Sampling, prompt: list[int], vocabulary_size: int
    ) -> None:
        def setting(name: str, neutral: float) -> float:
            return next(
                (v for v in (getattr(asked, name), getattr(defaults, name)) if v is not None),
                neutral,
            )

        self._asked, self.vocabulary_size = asked, vocabulary_size
        self.temperature = setting("temperature", 1)
        self.top_k, self.top_p, self.min_p = (
            int(setting("top_k", 0)),
            setting("top_p", 1),
            setting("min_p", 0),
        )
        self._repetition_penalty = setting("repetition_penalty", 1)
        self.truncates = self.temperature > 0 and (
            self.top_k > 0 or self.top_p < 1 or self.min_p > 0
        )
        self.seed = self._seed_for(0)
        self._penalises = bool(
            asked.presence_penalty or asked.frequency_penalty or self._repetition_penalty != 1
        )
        self.adjusts = bool(asked.logit_bias) or self._penalises

        # The adjustments that do not depend on the output are worked out once.
        biased = np.array(list(asked.logit_bias), np.int64)
        repeated = np.array(prompt if self._repetition_penalty != 1 else [], np.int64)
        self._tokens = np.union1d(biased, repeated)
        self._penalties = np.ones(len(self._tokens), np.float32)
        self._penalties[self._tokens.searchsorted(repeated)] = self._repetition_penalty
        self._offsets = np.zeros(len(self._tokens), np.float32)
        self._offsets[self._tokens.searchsorted(biased)] = list(asked.logit_bias.values())

    def _seed_for(self, sample: int) -> int:
        return secrets.randbits(63) if self._asked.seed is None else self._asked.seed ^ sample

    def for_sample(self, sample: int) -> "Sampler":
        """Return a sampler that shares this one's tables, and has a seed of its own."""
        sampler = copy.copy(self)
        sampler.seed = self._seed_for(sample)
        return sampler

    def adjustments(self, output: list[int]) -> tuple[TokenIds, Logits, Logits]:
        """Return some tokens, in order, with the repetition penalty of each and what to add to its logit after that."""
        if not self._penalises:
            return self._tokens, self._penalties, self._offsets
        said, counts = np.unique(np.array(output, np.int64), return_counts=True)
        places = self._tokens.searchsorted(said)
        is_new = places == self._tokens.searchsorted(said, side="right")
        tokens = np.insert(self._tokens, places[is_new], said[is_new])
        penalties = np.insert(self._penalties, places[is_new], 1)
        offsets = np.insert(self._offsets, places[is_new], 0)
        said_at = tokens.searchsorted(said)
        penalties[said_at] = self._repetition_penalty
        offsets[said_at] -= self._asked.presence_penalty + self._asked.frequency_penalty * counts
        return tokens, penalties, offsets

    def _adjust(self, logits: Logits, of_tokens: TokenIds, output: list[int]) -> None:
        tokens, penalties, offsets = self.adjustments(output)
        has_all = len(of_tokens) == self.vocabulary_size
        places = (
            tokens if has_all else np.minimum(of_tokens.searchsorted(tokens), len(of_tokens) - 1)
        )
        found = of_tokens[places] == tokens
        before = logits[places]
        logits[places[found]] = (
            np.where(before > 0, before / penalties, before * penalties) + offsets
        )[found]

    def needs_mask(self, cursor: Cursor) -> bool:
        return self.truncates or cursor.needs_mask

    def ranked(self, guide: Guide, logits_of: Callable[[TokenIds | None], Logits]) -> Iterator[int]:
        """Yield tokens, best first. The caller stops at the first that the guide takes."""
        wide = guide.cursor.allows_many_tokens
        mask = guide.mask() if self.needs_mask(guide.cursor) else None
        listed = None if mask is None or wide else np.flatnonzero(mask)
        tokens = _every_token(self.vocabulary_size) if listed is None else listed
        guide.loosely_masked |= (
            not wide and bool(guide.tokens) and len(tokens) > self.vocabulary_size // 4
        )
        if not len(tokens):
            return
        scores = logits_of(listed)
        if self.adjusts:
            self._adjust(scores, tokens, guide.tokens)
        if mask is not None and wide:
            np.putmask(scores, ~mask, -np.inf)
        if self.truncates:
            kept = self._nucleus(scores)
            order = np.argsort(
                -noisy(scores[kept], tokens[kept], self.temperature, self.seed, len(guide.tokens))
            )
            yield from map(int, tokens[kept[order]])
            scores[
                kept
            ] = -np.inf  # the guide took none of them, so the likeliest of the rest will have to do
        elif self.temperature > 0:
            scores = noisy(scores, tokens, self.temperature, self.seed, len(guide.tokens))
        for _ in range(_QUICK_TRIES):
            if scores[best := scores.argmax()] == -np.inf:
                return
            yield int(tokens[best])
            scores[best] = -np.inf
        left = np.flatnonzero(
            (scores > -np.inf) & (guide.sieve()[tokens] if len(tokens) > 256 else True)
        )
        yield from map(int, tokens[left[np.argsort(-scores[left])]])

    def _nucleus(self, logits: Logits) -> TokenIds:
        """Apply min_p, top_k and top_p, in that order, and return the indexes that are left."""
        weights = np.exp(
            np.maximum((logits - logits.max()) / np.float32(max(self.temperature, 1e-6)), -80)
        )
        # The tokens under this floor weigh less together than top_p cuts off, so they need no sorting.
        floor = (1 - self.top_p) / len(logits) if self.top_k <= 0 else 0
        kept = np.flatnonzero(weights >= max(self.min_p, floor, 1e-30))
        if 0 < self.top_k < len(kept):
            kept = kept[np.argpartition(-weights[kept], self.top_k - 1)[: self.top_k]]
        if self.top_p < 1:
            kept = kept[np.argsort(-weights[kept])]
            mass = weights[kept].sum() if self.top_k > 0 or self.min_p > floor else weights.sum()
            kept = kept[: np.searchsorted(np.cumsum(weights[kept]), self.top_p * mass) + 1]
        return kept
