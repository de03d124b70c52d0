"""Turns the tokens that a model wants into *moves*: texts that the cursor allows.

Several tokens may mean one move, as `Paris` and `PARIS` do where the document has only one of
them. Their probabilities add up.
"""

import math
from dataclasses import dataclass
from heapq import nlargest
from typing import NamedTuple

import numpy as np

from castwell.grammars.decoding.output import Output
from castwell.grammars.grounding.cursor import NUMBER_STARTS, QuotingCursor
from castwell.grammars.grounding.stretches import fold_case
from castwell.models.arrays import Logits
from castwell.models.grounding.favourites import NUMBER_END, Favourites
from castwell.models.grounding.quotes import QUOTE, layout_weight, respell
from castwell.models.grounding.weights import Weights

_WANTED_TOKENS = 32
_NEGLIGIBLE_LOGITS = 10  # below the best
_ADDED_FAVOURITES = 8  # whose tokens are weighed however unlikely they are
_NUMBER_ENDS = b',]}" \n'


@dataclass(slots=True)
class Move:
    data: bytes
    token: int  # the likeliest of those that mean it
    probability: float
    weight: float  # by which the document's evidence multiplies that

    @property
    def merit(self) -> float:
        return self.probability * self.weight


class Moves(NamedTuple):
    moves: list[Move]
    willingness: float  # the probability that the model wanted any of them


class MoveFinder:
    """For one position, at or within a value. `rests` is what is left of each favourite."""

    def __init__(
        self, output: Output, rests: Favourites, written: bytes, is_number: bool, weights: Weights
    ) -> None:
        """`written` is the value so far. With `is_number`, it must be one of the document's."""
        self._output = output
        self._cursor = QuotingCursor.inside(output.cursor)
        self._quote = self._cursor.quote
        self._rests = rests
        self._weights = weights
        self._number = written if is_number else b""
        self._is_before = not written

    def find(self, logits: Logits) -> Moves:
        """`logits` are those of the whole vocabulary."""
        top = logits.max()
        likely = np.flatnonzero(logits > top - _NEGLIGIBLE_LOGITS)
        log_total = top + np.log(np.exp(logits[likely] - top).sum())
        wanted = likely[np.argsort(-logits[likely])[:_WANTED_TOKENS]].tolist()

        moves: dict[bytes, Move] = {}
        for_other_numbers = 0.0
        for token in dict.fromkeys(wanted + self._favourite_tokens()):
            data = self._meaning(self._output.next_bytes(token))
            if not data:
                continue
            probability = float(np.exp(logits[token] - log_total))
            key = self._key(data)
            if key in moves:
                moves[key].probability += probability
            elif self._is_other_number(data):
                for_other_numbers += probability
            elif self._allows(data):
                moves[key] = Move(data, token, probability, self._weight(data))
        if self._is_before:
            return Moves(list(moves.values()), max(1 - for_other_numbers, 0))
        return Moves(list(moves.values()), sum(move.probability for move in moves.values()))

    def _favourite_tokens(self) -> list[int]:
        if self._is_before:
            return []
        best = nlargest(_ADDED_FAVOURITES, filter(None, self._rests), key=self._rests.__getitem__)
        return [token for rest in best for token in self._output.vocabulary.encode(rest)[:1]]

    def _allows(self, data: bytes) -> bool:
        return self._output.cursor.advance(data) is not None

    def _meaning(self, data: bytes) -> bytes:
        if not data:
            return data
        if self._quote:
            meant = respell(data, self._quote, self._cursor.stretches, self._output.vocabulary)
            is_bad_closer = meant.startswith(QUOTE) and not self._allows(meant)
            return QUOTE if is_bad_closer else meant
        if self._is_before:
            return self._opener(data)
        if self._is_idle_zero(data) or (self._ends_number(data) and not self._allows(data)):
            return self._cursor.hint().text
        if self._allows(data):
            return data
        folded = fold_case(data)  # perhaps of an option
        alike = (rest for rest in self._rests if fold_case(rest).startswith(folded))
        return next(alike, data)[: len(data)]

    def _opener(self, data: bytes) -> bytes:
        """A model that would put a number in quotes, or a string in none, wants a value still."""
        if data not in (b" ", b' "'):
            return data
        takes_number = any(not quote for _, quote in self._cursor.expected)
        if takes_number == self._allows(b' "'):
            return data
        return b" " if takes_number else b' "'

    def _key(self, data: bytes) -> bytes:
        """However a value is closed, that is one rival to going on."""
        if self._ends_number(data):
            return NUMBER_END
        return QUOTE if data.startswith(QUOTE) and not self._is_before else data

    def _ends_number(self, data: bytes) -> bool:
        return bool(self._number) and NUMBER_END in self._rests and data[0] in _NUMBER_ENDS

    def _is_idle_zero(self, data: bytes) -> bool:
        """Whether this only adds zeros to the decimals of a number that is complete."""
        is_complete = b"." in self._number and NUMBER_END in self._rests
        return is_complete and not data.strip(b"0") and self._favour(data) is None

    def _is_other_number(self, data: bytes) -> bool:
        """Whether this would begin or continue a number that the document lacks."""
        digits = data.lstrip()
        begins = self._is_before and bool(digits) and digits[0] in NUMBER_STARTS
        if not (self._number or (begins and self._cursor.takes_stated_number)):
            return False
        return not self._ends_number(data) and self._favour(data) is None

    def _favour(self, data: bytes) -> float | None:
        """Return the weight of the best favourite that a move keeps within reach."""
        if self._is_before:
            data = data.lstrip().removeprefix(b"-")  # favourites have no sign
        pairs = self._rests.items()
        weights = [each for rest, each in pairs if rest.startswith(data) or data.startswith(rest)]
        return max(weights, default=None)

    def _weight(self, data: bytes) -> float:
        if self._is_before and data.lstrip().startswith(b"n"):
            return self._weights.null
        if self._is_before and data.strip() in (b"", QUOTE):  # it does not yet tell which value
            return 1
        weight = self._favour(self._key(data)) or 1
        if self._quote:
            weight *= layout_weight(data, self._quote, self._cursor.stretches)
        return math.pow(weight, self._weights.evidence)
