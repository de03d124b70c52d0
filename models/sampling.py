"""Picks a request's next token from logits, among those that its guide takes."""

import secrets
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from grammars.cursor import Cursor
from grammars.guide import Guide
from models.batch import Logits, TokenIds
from models.messages import Sampling
from models.noise import noisy

BAN = -100  # a `logit_bias` this low forbids the token outright

_QUICK_TRIES = 6  # before it pays to sort the vocabulary


@cache
def _every_token(size: int) -> TokenIds:
    return np.arange(size)


class Sampler:
    def __init__(self, asked: Sampling, defaults: Sampling, prompt: list[int], vocabulary_size: int) -> None:
        def setting(name: str, neutral: float) -> float:
            return next((v for v in (getattr(asked, name), getattr(defaults, name)) if v is not None), neutral)

        self._asked, self.vocabulary_size = asked, vocabulary_size
        self.temperature = setting("temperature", 1)
        self.top_k, self.top_p, self.min_p = int(setting("top_k", 0)), setting("top_p", 1), setting("min_p", 0)
        self._repetition_penalty = setting("repetition_penalty", 1)
        self.truncates = self.temperature > 0 and (self.top_k > 0 or self.top_p < 1 or self.min_p > 0)
        self.seed = secrets.randbits(63) if asked.seed is None else asked.seed
        penalised = asked.presence_penalty or asked.frequency_penalty or self._repetition_penalty != 1
        self.adjusts = bool(asked.logit_bias or penalised)
        self._biased = np.array(list(asked.logit_bias), np.int64)
        self._biases = np.array(list(asked.logit_bias.values()), np.float32)
        self._repeated = np.unique(np.array(prompt if self._repetition_penalty != 1 else [], np.int64))

    def adjustments(self, output: list[int]) -> tuple[TokenIds, Logits, Logits]:
        """Return some tokens, in order, with the repetition penalty of each and what to add to its logit after that."""
        said, counts = np.unique(np.array(output, np.int64), return_counts=True)
        tokens = np.unique(np.concatenate([said, self._repeated, self._biased]))
        penalties, offsets = np.ones(len(tokens), np.float32), np.zeros(len(tokens), np.float32)
        penalties[tokens.searchsorted(np.concatenate([said, self._repeated]))] = self._repetition_penalty
        offsets[tokens.searchsorted(self._biased)] = self._biases
        offsets[tokens.searchsorted(said)] -= self._asked.presence_penalty + self._asked.frequency_penalty * counts
        return tokens, penalties, offsets

    def _adjust(self, logits: Logits, of_tokens: TokenIds, output: list[int]) -> None:
        tokens, penalties, offsets = self.adjustments(output)
        places = np.minimum(of_tokens.searchsorted(tokens), len(of_tokens) - 1)
        found = of_tokens[places] == tokens
        before = logits[places]
        logits[places[found]] = (np.where(before > 0, before / penalties, before * penalties) + offsets)[found]

    def needs_mask(self, cursor: Cursor) -> bool:
        return self.truncates or cursor.needs_mask

    def ranked(self, guide: Guide, logits_of: Callable[[TokenIds | None], Logits]) -> Iterator[int]:
        """Yield tokens, best first. The caller stops at the first that the guide takes."""
        wide = guide.cursor.wide
        mask = guide.mask() if self.needs_mask(guide.cursor) else None
        listed = None if mask is None or wide else np.flatnonzero(mask)
        tokens = _every_token(self.vocabulary_size) if listed is None else listed
        guide.loosely_masked |= not wide and bool(guide.tokens) and len(tokens) > self.vocabulary_size // 4
        if not len(tokens):
            return
        scores = logits_of(listed)
        if self.adjusts:
            self._adjust(scores, tokens, guide.tokens)
        if mask is not None and wide:
            np.putmask(scores, ~mask, -np.inf)
        if self.truncates:
            kept = self._nucleus(scores)
            order = np.argsort(-noisy(scores[kept], tokens[kept], self.temperature, self.seed, len(guide.tokens)))
            yield from map(int, tokens[kept[order]])
            scores[kept] = -np.inf  # the guide took none of them, so the likeliest of the rest will have to do
        elif self.temperature > 0:
            scores = noisy(scores, tokens, self.temperature, self.seed, len(guide.tokens))
        for _ in range(_QUICK_TRIES):
            if scores[best := scores.argmax()] == -np.inf:
                return
            yield int(tokens[best])
            scores[best] = -np.inf
        left = np.flatnonzero((scores > -np.inf) & (guide.sieve()[tokens] if len(tokens) > 256 else True))
        yield from map(int, tokens[left[np.argsort(-scores[left])]])

    def _nucleus(self, logits: Logits) -> TokenIds:
        """Apply min_p, top_k and top_p, in that order, and return the indexes that are left."""
        weights = np.exp(np.maximum((logits - logits.max()) / np.float32(max(self.temperature, 1e-6)), -80))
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
