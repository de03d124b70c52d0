"""Picks a request's next token from logits, among those that its guide takes."""

import secrets
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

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

        self._asked, self._prompt, self._size = asked, prompt, vocabulary_size
        self._temperature = setting("temperature", 1)
        self._top_k, self._top_p, self._min_p = int(setting("top_k", 0)), setting("top_p", 1), setting("min_p", 0)
        self._repetition_penalty = setting("repetition_penalty", 1)
        self._truncates = self._temperature > 0 and (self._top_k > 0 or self._top_p < 1 or self._min_p > 0)
        self._seed = secrets.randbits(63) if asked.seed is None else asked.seed
        penalised = asked.presence_penalty or asked.frequency_penalty or self._repetition_penalty != 1
        self._adjusts = bool(asked.logit_bias or penalised)
        self.restart()

    def restart(self) -> None:
        """Forget the output, which has been rolled back."""
        if self._adjusts:
            self._counted = 0
            self._offsets = np.zeros(self._size, np.float32)
            self._offsets[list(self._asked.logit_bias)] = list(self._asked.logit_bias.values())
            self._in_output: set[int] = set()
            self._seen = np.zeros(self._size, bool)
            self._seen[self._prompt] = True

    def _adjusted(self, logits: Logits, tokens: TokenIds | None, output: list[int]) -> Logits:
        for token in output[self._counted :]:
            first_time = token not in self._in_output
            self._offsets[token] -= self._asked.frequency_penalty + self._asked.presence_penalty * first_time
            self._in_output.add(token)
            self._seen[token] = True
        self._counted = len(output)
        chosen = slice(None) if tokens is None else tokens
        if (penalty := self._repetition_penalty) != 1:
            seen = np.flatnonzero(self._seen[chosen])
            logits[seen] *= np.where(logits[seen] > 0, 1 / penalty, penalty)
        logits += self._offsets[chosen]
        return logits

    def ranked(self, guide: Guide, logits_of: Callable[[TokenIds | None], Logits]) -> Iterator[int]:
        """Yield tokens, best first. The caller stops at the first that the guide takes."""
        # Where most tokens are allowed, the best one nearly always is, and a mask would be wasted work.
        wide = guide.cursor.wide
        mask = guide.mask() if self._truncates or not wide else None
        listed = None if mask is None or wide else np.flatnonzero(mask)
        tokens = _every_token(self._size) if listed is None else listed
        if not len(tokens):
            return
        scores = logits_of(listed)
        if self._adjusts:
            scores = self._adjusted(scores, listed, guide.tokens)
        if mask is not None and wide:
            np.putmask(scores, ~mask, -np.inf)
        if self._truncates:
            kept = self._nucleus(scores)
            order = np.argsort(-noisy(scores[kept], tokens[kept], self._temperature, self._seed, len(guide.tokens)))
            yield from map(int, tokens[kept[order]])
            scores[kept] = -np.inf  # the guide took none of them, so the likeliest of the rest will have to do
        elif self._temperature > 0:
            scores = noisy(scores, tokens, self._temperature, self._seed, len(guide.tokens))
        for _ in range(_QUICK_TRIES):
            if scores[best := scores.argmax()] == -np.inf:
                return
            yield int(tokens[best])
            scores[best] = -np.inf
        left = np.flatnonzero((scores > -np.inf) & (guide.sieve()[tokens] if len(tokens) > 256 else True))
        yield from map(int, tokens[left[np.argsort(-scores[left])]])

    def _nucleus(self, logits: Logits) -> TokenIds:
        """Apply min_p, top_k and top_p, in that order, and return the indexes that are left."""
        weights = np.exp(np.maximum((logits - logits.max()) / np.float32(max(self._temperature, 1e-6)), -80))
        # The tokens under this floor weigh less together than top_p cuts off, so they need no sorting.
        floor = (1 - self._top_p) / len(logits) if self._top_k <= 0 else 0
        kept = np.flatnonzero(weights >= max(self._min_p, floor, 1e-30))
        if 0 < self._top_k < len(kept):
            kept = kept[np.argpartition(-weights[kept], self._top_k - 1)[: self._top_k]]
        if self._top_p < 1:
            kept = kept[np.argsort(-weights[kept])]
            mass = weights[kept].sum() if self._top_k > 0 or self._min_p > floor else weights.sum()
            kept = kept[: np.searchsorted(np.cumsum(weights[kept]), self._top_p * mass) + 1]
        return kept
