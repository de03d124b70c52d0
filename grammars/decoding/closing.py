"""Makes sure that an output can still be finished, and in time if it is to be closed.

A plan is a text that is known to finish the output. Mostly none is needed. Near the end of the
budget, under bans and after a rollback, a token is taken only if a plan follows it.
"""

from itertools import islice
from typing import NamedTuple

from castwell.grammars.constraint import DeadEndError
from castwell.grammars.cursor import Cursor, Form
from castwell.grammars.decoding.bans import Bans
from castwell.grammars.decoding.output import Output
from castwell.grammars.search import Fuel, endings
from castwell.grammars.vocabulary import Segmenter, Vocabulary

FUEL_PER_TOKEN = 5_000

_FIRST_SEARCH_FUEL = 60_000
_ENDINGS_TRIED = 32
_PLENTY_OF_TOKENS = 64


class Plan(NamedTuple):
    text: bytes
    token_count: int


def _cheapest_plan(cursor: Cursor, segmenter: Segmenter, fuel: Fuel) -> Plan | None:
    for ending in islice(endings(cursor, fuel), _ENDINGS_TRIED):
        count = segmenter.count(ending)
        if count is not None:
            return Plan(ending, count)
    return None


def find_plan_from(start: Cursor, vocabulary: Vocabulary, bans: Bans) -> Plan | None:
    return _cheapest_plan(start, Segmenter(vocabulary, bans.tokens), Fuel(_FIRST_SEARCH_FUEL))


def find_first_plan(form: Form, vocabulary: Vocabulary, bans: Bans) -> Plan:
    """Find a whole text that gets round the bans. This can take seconds."""
    plan = find_plan_from(form.as_written(bans.guard(form.start())), vocabulary, bans)
    if plan is None:
        raise DeadEndError("`bad_words` and `logit_bias` ban every text that the constraint allows")
    return plan


class Planner:
    def __init__(self, output: Output, bans: Bans, budget: int, closes: bool) -> None:
        """Only if it `closes` the output must a plan fit in the budget."""
        self._output = output
        self._segmenter = Segmenter(output.vocabulary, bans.tokens)
        self.budget = budget
        self.closes = closes
        self.plan: bytes | None = None
        self.steered_from: int | None = None  # the byte at which the budget overruled the model

    @property
    def _tokens_left(self) -> int:
        return self.budget - len(self._output.tokens)

    def is_tight(self, after: Cursor) -> bool:
        """Whether the budget may be too short once a token has led to `after`."""
        if not self.closes:
            return False
        ending = after.ending()
        if ending is None:
            return True
        if not ending and not after.is_accepting:  # a lone number that fails a check
            return True
        # No text takes more tokens than it has bytes.
        return len(ending) > self._tokens_left - 1

    def find_plan(self, fuel: Fuel) -> bytes | None:
        return self._search(self._output.cursor, self._tokens_left, fuel)

    def find_plan_at(self, cursor: Cursor, token_count: int, fuel: Fuel) -> bytes | None:
        """Find a plan for another output, of so many tokens."""
        return self._search(cursor, self.budget - token_count, fuel)

    def find_plan_after(self, data: bytes, after: Cursor, fuel: Fuel) -> bytes | None:
        """Find a plan for when one more token has added `data`, which leads to `after`."""
        max_tokens = self._tokens_left - 1
        if self.plan and self.plan.startswith(data):
            rest = self.plan[len(data) :]
            if self._fits(self._segmenter.count(rest), max_tokens):
                return rest
        plan = self._search(after, max_tokens, fuel)
        if plan is None and self.steered_from is None and self.is_tight(after):
            self.steered_from = len(self._output.text)
        return plan

    def _search(self, cursor: Cursor, max_tokens: int, fuel: Fuel) -> bytes | None:
        plan = _cheapest_plan(cursor, self._segmenter, fuel)
        if plan is None or not self._fits(plan.token_count, max_tokens):
            return None
        return plan.text

    def _fits(self, token_count: int | None, max_tokens: int) -> bool:
        if token_count is None:
            return False
        return not self.closes or token_count <= max_tokens

    def first_token(self, plan: bytes) -> int:
        return self._segmenter.tokens(plan)[0]

    def close_now(self, fuel: Fuel) -> bool:
        """Cut the budget to what finishing takes. Return False if no way to finish is found."""
        plan = self.find_plan(fuel)
        if plan is None:
            return False
        self.plan = plan
        self.budget = len(self._output.tokens) + len(self._segmenter.tokens(plan))
        return True

    def replan(self, fuel: Fuel) -> bool:
        """Call this when a token has been taken back. Return whether there is a plan from here."""
        self.plan = self.find_plan(fuel)
        if self.steered_from is not None:
            self.steered_from = min(self.steered_from, len(self._output.text))
        return self.plan is not None

    def follow_rewrite(self) -> None:
        """Steering that was taken back still counts, unless that has freed plenty of the budget."""
        length = len(self._output.text)
        if self.steered_from is None or self.steered_from <= length:
            return
        spare_tokens = self._tokens_left - len(self._output.cursor.ending() or b"")
        self.steered_from = None if spare_tokens > _PLENTY_OF_TOKENS else length

    def closed_pointers(self) -> list[str]:
        """Return the JSON values that closing cut short or filled in."""
        if self.steered_from is None:
            return []
        touched = [field.pointer for field in self._output.fields_ending_after(self.steered_from)]
        # An object at the top is always touched. That is news only if nothing in it was.
        if len(touched) > 1 and self._output.converted().startswith(b"{"):
            touched.pop()
        return touched
