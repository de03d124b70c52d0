"""Steers one text through its constraint, token by token: what may come next, closing in time, and rolling back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from castwell.grammars.constraint import BudgetTooSmallError, DeadEndError
from castwell.grammars.cursor import Cursor, Form, FreeCursor
from castwell.grammars.decoding.bans import NO_BANS, Bans
from castwell.grammars.decoding.loops import loop_length
from castwell.grammars.decoding.masks import Masks
from castwell.grammars.engines import EngineName, Matcher
from castwell.grammars.search import Fuel, endings
from castwell.grammars.vocabulary import Segmenter, Vocabulary

_FIRST_SEARCH_FUEL = 60_000
_FUEL_PER_TOKEN = 5_000
_ENDINGS_TRIED = 32
_REFUSALS_PER_TOKEN = 48  # of tokens that fit the constraint but leave no way to finish
_ROLLBACKS = 64
_BYTES_TRIED_PER_TOKEN = 256
_LOOP_CHECK_INTERVAL = 16


@dataclass(eq=False)
class Compiled:
    form: Form
    engine: EngineName
    new_matcher: Callable[[], Matcher]
    min_tokens: int
    size: int  # an estimate, in bytes
    habits: dict[object, dict[int, int]] = field(
        default_factory=dict
    )  # the drafter's; evicted with the rest

    @cached_property
    def start(self) -> Cursor:
        return self.form.start()


class Plan(NamedTuple):
    text: bytes
    token_count: int


def _cheapest_plan(cursor: Cursor, segmenter: Segmenter, fuel: Fuel) -> Plan | None:
    for ending in islice(endings(cursor, fuel), _ENDINGS_TRIED):
        count = segmenter.count(ending)
        if count is not None:
            return Plan(ending, count)
    return None


def find_first_plan(start: Cursor, vocabulary: Vocabulary, bans: Bans) -> Plan:
    """Find a whole text that gets round the bans. This can take seconds."""
    plan = _cheapest_plan(
        bans.guard(start), Segmenter(vocabulary, bans.tokens), Fuel(_FIRST_SEARCH_FUEL)
    )
    if plan is None:
        raise DeadEndError("`bad_words` and `logit_bias` ban every text that the constraint allows")
    return plan


class Guide:
    """A plan is a text that is known to finish the output, within the budget if it is to be closed.

    Mostly none is needed. Near the end of the budget, under bans and after a dead end, a token is taken only if a
    plan follows it.
    """

    def __init__(
        self,
        compiled: Compiled | None,
        vocabulary: Vocabulary,
        budget: int,
        closing: bool = False,
        bans: Bans = NO_BANS,
        drops_space: bool = False,
        first_plan: Plan | None = None,
    ) -> None:
        """Under bans, pass the result of `find_first_plan` if it is known."""
        self.compiled, self._vocabulary, self.budget = compiled, vocabulary, budget
        self._closing, self._banned = closing and bool(compiled), bans.tokens
        self._under_bans = bool(compiled and bans)
        self.cursor = bans.guard(compiled.start if compiled else FreeCursor())
        # A SentencePiece model begins its answer with a space that is no part of it.
        self._drops_space = (drops_space or vocabulary.leading_space) and not (
            compiled and self.cursor.advance(b" ")
        )
        self.loosely_masked = (
            False  # whether a mask has allowed much where the cursor allows little
        )
        self._masks = Masks(compiled.new_matcher if compiled else None)
        self._segmenter = Segmenter(vocabulary, bans.tokens)
        self.tokens: list[int] = []
        self.text = bytearray()
        self._trail = [(self.cursor, 0)]  # the cursor and the length of the text after each token
        self._settled = 0  # tokens that will never be undone
        self._plan: bytes | None = None
        self._careful_until = self._rollbacks = self._tried_at = 0
        self.chose_to_end = self.looping = False
        self.steered_from: int | None = (
            None  # the byte at which the budget first overruled the model
        )
        self._new_position()
        needed = compiled.min_tokens if compiled else 0
        if compiled and bans and needed <= budget:
            self._plan, needed = first_plan or find_first_plan(compiled.start, vocabulary, bans)
        if needed > budget:
            raise BudgetTooSmallError(
                f"the constraint needs at least {needed} tokens, and the budget is {budget}"
            )

    def _new_position(self) -> None:
        self._fuel, self._refusals, self._doomed = Fuel(_FUEL_PER_TOKEN), 0, False

    @property
    def over(self) -> bool:
        spent = len(self.tokens) >= self.budget or (self.looping and not self._closing)
        return self.chose_to_end or spent or self.cursor.must_end

    @property
    def cut_short(self) -> bool:
        """Whether the budget ended the text, rather than the model."""
        return self.steered_from is not None or not (self.chose_to_end or self.cursor.must_end)

    @property
    def exhausted(self) -> bool:
        """Whether offering more tokens for this position is a waste of time."""
        return self._doomed or self._refusals >= _REFUSALS_PER_TOKEN

    def mask(self) -> NDArray[np.bool_] | None:
        """Return the engine's view of what may come next. `offer` has the last word."""
        bits = np.empty(-(-self._vocabulary.size // 32), np.int32)
        if not self.fill_mask(bits, [], self.cursor):
            return None
        return np.unpackbits(
            bits.view(np.uint8), count=self._vocabulary.size, bitorder="little"
        ).view(bool)

    def fill_mask(self, bits: NDArray[np.int32], ahead: list[int], cursor: Cursor) -> bool:
        """Write the mask at `cursor`, which the tokens `ahead` lead to. Return False if there is none."""
        tokens = self.tokens
        if self._drops_space:
            if not tokens:
                return False
            tokens = [
                *self._vocabulary.encode(bytes(self.text[: self.length_after(1)])),
                *tokens[1:],
            ]
        if not self._masks.fill(bits, tokens, ahead):
            return False
        flags, complete = bits.view(np.uint8), cursor.is_accepting
        if (room := cursor.characters_left) is not None:  # engines are not told of lengths
            fitting = self._vocabulary.fitting(room)
            flags[: len(fitting)] &= fitting
        for token in self._vocabulary.ends:
            flags[token // 8] = int(flags[token // 8]) & ~(1 << token % 8) | complete << token % 8
        return True

    def _bytes_of(self, token: int) -> bytes:
        data = self._vocabulary.tokens[token]
        return data.removeprefix(b" ") if self._drops_space and not self.tokens else data

    def sieve(self) -> NDArray[np.bool_]:
        """Return the tokens that begin with a byte which the cursor allows."""
        allowed = [self.cursor.advance(bytes((byte,))) is not None for byte in range(256)]
        allowed[ord(" ")] |= self._drops_space and not self.tokens
        return np.array([*allowed, self.cursor.is_accepting])[self._vocabulary.first_bytes]

    def offer(self, token: int, after: Cursor | None = None) -> bool:
        """Take the token if it may come next. Pass the cursor after it, if that is known."""
        data = self._bytes_of(token)
        if token in self._banned or not self._vocabulary.tokens[token]:
            self.chose_to_end = (
                token in self._vocabulary.ends
                and token not in self._banned
                and self.cursor.is_accepting
            )
            return self.chose_to_end
        if (after := after or self.cursor.advance(data)) is None:
            if self._plan is None and not self.cursor.certain and self.cursor.fails_check(data):
                # The model wants to close a value. If nothing can mend that value, it must not ramble on instead.
                self._plan = self._find_plan(self.cursor, self._tokens_left(), self._fuel)
                self._doomed = self._plan is None
            return False
        left, plan = self._tokens_left(taken=1), None
        if (
            self._under_bans
            or len(self.tokens) < self._careful_until
            or self._is_tight(after, left)
        ):
            if (
                self._plan
                and self._plan.startswith(data)
                and self._fits(self._plan[len(data) :], left)
            ):
                plan = self._plan[len(data) :]
            elif (plan := self._find_plan(after, left, self._fuel)) is None:
                self._refusals += 1
                if self.steered_from is None and self._is_tight(after, left):
                    self.steered_from = len(self.text)
                return False
        self._take(token, after, plan)
        return True

    def _tokens_left(self, taken: int = 0) -> int | None:
        return self.budget - len(self.tokens) - taken if self._closing else None

    @staticmethod
    def _is_tight(cursor: Cursor, left: int | None) -> bool:
        """No text takes more tokens than it has bytes."""
        return left is not None and ((ending := cursor.ending()) is None or len(ending) > left)

    def _fits(self, text: bytes, left: int | None) -> bool:
        count = self._segmenter.count(text)
        return count is not None and (left is None or count <= left)

    def _find_plan(self, cursor: Cursor, left: int | None, fuel: Fuel) -> bytes | None:
        plan = _cheapest_plan(cursor, self._segmenter, fuel)
        if plan is None or (left is not None and plan.token_count > left):
            return None
        return plan.text

    def _take(self, token: int, after: Cursor, plan: bytes | None) -> None:
        self.text += self._bytes_of(token)
        self.tokens.append(token)
        self.cursor, self._plan = after, plan
        self._trail.append((after, len(self.text)))
        if len(self.tokens) == self._careful_until and not after.certain:
            self._careful_until += 1
        self._new_position()
        if self.compiled and not self.looping and len(self.tokens) % _LOOP_CHECK_INTERVAL == 0:
            self._check_for_loop()

    def _check_for_loop(self) -> None:
        if not (length := loop_length(self.tokens)):
            return
        if len(self.cursor.ending() or b"") < len(self._trail[-1 - length][0].ending() or b""):
            return  # the constraint asks for the repeats
        if not self._closing:
            self.looping = True
        elif (plan := self._find_plan(self.cursor, self._tokens_left(), self._fuel)) is not None:
            self.looping, self._plan = True, plan
            self.budget = len(self.tokens) + (self._segmenter.count(plan) or 0)

    def escape(self) -> bool:
        """Go on when no offer was taken: by the plan if there is one, else by rolling back, which returns True."""
        if self._plan is None and not self._doomed:
            self._plan = self._find_plan(self.cursor, self._tokens_left(), Fuel(_FUEL_PER_TOKEN))
        if self._plan is None:
            self._roll_back()
            return True
        if not self._plan:
            self.chose_to_end = True
            return False
        token = self._segmenter.tokens(self._plan)[0]
        data = self._vocabulary.tokens[token]
        self._take(token, self.cursor.advance(data) or self.cursor, self._plan[len(data) :])
        return False

    def _roll_back(self) -> None:
        self._rollbacks += 1
        self._careful_until = len(self.tokens) + 1
        fuel = Fuel(4 * _FUEL_PER_TOKEN)
        while len(self.tokens) > self._settled and self._rollbacks <= _ROLLBACKS:
            self.tokens.pop()
            self._trail.pop()
            self.cursor, length = self._trail[-1]
            del self.text[length:]
            self._plan = self._find_plan(self.cursor, self._tokens_left(), fuel)
            if self._plan is not None:
                if self.steered_from is not None:
                    self.steered_from = min(self.steered_from, length)
                self._masks.restart()
                self._new_position()
                return
        raise DeadEndError("the model kept writing values that the constraint's checks refuse")

    def length_after(self, tokens: int) -> int:
        return self._trail[tokens][1]

    def settle(self, ending: bool = False) -> tuple[Cursor, int]:
        """Promise not to undo the text as far as is safe. Return the cursor there and the number of tokens."""
        if ending or self._plan is not None or self.cursor.certain or self._can_finish():
            self._settled = len(self.tokens)
        return self._trail[self._settled][0], self._settled

    def _can_finish(self) -> bool:
        """A long ending is tried less often, so that what a token costs does not grow with the document."""
        if (
            len(self.cursor.ending() or b"")
            > (len(self.tokens) - self._tried_at) * _BYTES_TRIED_PER_TOKEN
        ):
            return False
        self._tried_at = len(self.tokens)
        return self._find_plan(self.cursor, self._tokens_left(), Fuel(0)) is not None

    def closed_pointers(self) -> list[str]:
        """Return the JSON values that closing cut short or filled in."""
        if self.steered_from is None:
            return []
        fields = self.cursor.fields(ended=True)
        touched = [
            found.pointer for found in fields if found.end > self.steered_from or not found.pointer
        ]
        # An object at the top is always touched. That is news only if nothing in it was.
        return touched[:-1] if touched[1:] and self.text.startswith(b"{") else touched
