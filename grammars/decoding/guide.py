"""Decides which tokens one output takes.

The sampler offers tokens, best first, and the guide takes the first that the cursor allows and
that leaves a way to finish. If it takes none, `recover` follows a plan or rolls back.
"""

from dataclasses import dataclass, field

from castwell.grammars.constraint import BudgetTooSmallError, DeadEndError
from castwell.grammars.cursor import Cursor, FreeCursor
from castwell.grammars.decoding.bans import NO_BANS, Bans
from castwell.grammars.decoding.closing import (
    FUEL_PER_TOKEN,
    Plan,
    Planner,
    find_first_plan,
    find_plan_from,
)
from castwell.grammars.decoding.compiled import Compiled
from castwell.grammars.decoding.ends import USUAL_ENDS, Ends
from castwell.grammars.decoding.loops import has_looped
from castwell.grammars.decoding.masks import Masks
from castwell.grammars.decoding.matcher import LazyMatcher
from castwell.grammars.decoding.output import Output
from castwell.grammars.decoding.quoted import QuotedCursor
from castwell.grammars.decoding.release import Release
from castwell.grammars.decoding.rollback import Rollback
from castwell.grammars.search import Fuel
from castwell.grammars.vocabulary import Vocabulary

_MAX_REFUSALS = 48


@dataclass(slots=True)
class _Offers:
    """What the offers for the next position have cost and shown."""

    fuel: Fuel = field(default_factory=lambda: Fuel(FUEL_PER_TOKEN))
    refusals: int = 0  # of tokens that fit the constraint but leave no way to finish
    is_dead_end: bool = False


class Guide:
    def __init__(
        self,
        compiled: Compiled | None,
        vocabulary: Vocabulary,
        budget: int,
        closing: bool = False,
        bans: Bans = NO_BANS,
        drops_space: bool = False,
        first_plan: Plan | None = None,
        start: Cursor | None = None,
        is_nested: bool = False,
        continues_text: bool = False,
        given: bytes = b"",
        ends: Ends = USUAL_ENDS,
    ) -> None:
        """With `closing`, the text is steered to an end within the budget.

        With `drops_space`, a space may come first, and is then no part of the text.
        Under bans, pass the result of `find_first_plan` if it is known.
        `start` stands in for the constraint's own first cursor, and must honour the bans.
        With `is_nested`, the text ends an outer object, and its last token may close that too.
        With `continues_text`, free text goes on from the prompt, and so keeps its first space.
        `given` is how the caller has begun the text, and `start` has read it.
        """
        self.compiled = compiled
        self._vocabulary = vocabulary
        self._banned_tokens = bans.tokens
        self._is_free = compiled is None and not bans and not given
        self.ends = ends
        self._end_tokens = ends.stop_tokens
        if not ends.ignore_eos:
            self._end_tokens = ends.stop_tokens.union(vocabulary.end_tokens)
        self._always_plans = compiled is not None and bool(bans)

        start = start or bans.guard(compiled.start if compiled else FreeCursor())
        if compiled:
            start = compiled.form.as_written(start)
        # A SentencePiece model begins its answer with a space that is no part of it.
        is_an_answer = compiled is not None or not continues_text
        drops_space = drops_space or (is_an_answer and vocabulary.drops_leading_space)
        if given or (drops_space and compiled and start.advance(b" ")):
            drops_space = False

        self.output = Output(start, vocabulary, drops_space, given)
        self._overshoots = vocabulary.overshoots if is_nested else {}
        new_matcher = None
        is_quoted = isinstance(start, QuotedCursor)
        if compiled and compiled.form.has_masks and not is_quoted:
            new_matcher = compiled.new_matcher
        matcher = LazyMatcher(new_matcher)
        self.masks = Masks(self.output, matcher, list(self._overshoots), list(ends.stop_tokens))
        self.planner = Planner(self.output, bans, budget, closes=closing and compiled is not None)
        self.release = Release(self.output, self.planner)
        self._rollback = Rollback(self.output, self.planner)
        self._offers = _Offers()
        self.chose_to_end = False
        self.stop_token: int | None = None  # if the model chose one
        self.is_looping = False
        if compiled and (given or is_quoted):  # the constraint's own first plan does not apply
            first_plan = find_plan_from(start, vocabulary, bans)
            if first_plan is None:
                raise DeadEndError(
                    "no text that the constraint and the bans allow goes on from here"
                )
        if compiled:
            self._check_budget(compiled, bans, first_plan)

    def _check_budget(self, compiled: Compiled, bans: Bans, first_plan: Plan | None) -> None:
        budget = self.planner.budget
        needed = compiled.min_tokens
        if bans and needed <= budget:
            first_plan = first_plan or find_first_plan(compiled.form, self._vocabulary, bans)
        if first_plan:
            self.planner.plan = first_plan.text
            needed = first_plan.token_count
        if needed > budget:
            raise BudgetTooSmallError(f"the constraint needs at least {needed} tokens")

    @property
    def allows_any_text(self) -> bool:
        return self._is_free and self._is_long_enough

    @property
    def _is_long_enough(self) -> bool:
        return len(self.output.tokens) >= self.ends.min_new_tokens

    @property
    def is_finished(self) -> bool:
        if self.chose_to_end or len(self.output.tokens) >= self.planner.budget:
            return True
        if self.is_looping and not self.planner.closes:
            return True
        return self.output.cursor.must_end

    @property
    def was_cut_short(self) -> bool:
        """Whether the budget ended the text, rather than the model."""
        if self.planner.steered_from is not None:
            return True
        return not (self.chose_to_end or self.output.cursor.must_end)

    @property
    def is_stuck(self) -> bool:
        """Whether offering more tokens for this position is a waste of time."""
        return self._offers.is_dead_end or self._offers.refusals >= _MAX_REFUSALS

    def allows(self, token: int) -> bool:
        """Whether the constraint and the bans allow the token next. The budget may not."""
        token = self._without_overshoot(token)
        if token in self._banned_tokens:
            return False
        cursor = self.output.cursor
        if self._would_end(token):
            return self._is_long_enough
        if not self._vocabulary.tokens[token]:
            # As in vLLM, an end token that is ignored is still read by the model.
            is_ignored = self.compiled is None and token in self._vocabulary.end_tokens
            return is_ignored and self._is_long_enough
        return cursor.advance(self.output.next_bytes(token)) is not None

    def _would_end(self, token: int) -> bool:
        return token in self._end_tokens and self.output.cursor.is_accepting

    def offer(self, token: int, after: Cursor | None = None) -> bool:
        """Take the token if it may come next. Pass the cursor after it, if that is known."""
        token = self._without_overshoot(token)
        if token in self._banned_tokens:
            return False
        cursor = self.output.cursor
        if self._would_end(token):
            self.chose_to_end = self._is_long_enough
            if self.chose_to_end and token in self.ends.stop_tokens:
                self.stop_token = token
            return self.chose_to_end
        if not (self._vocabulary.tokens[token] or self.allows(token)):
            return False

        data = self.output.next_bytes(token)
        after = after or cursor.advance(data)
        if after is None:
            self._look_for_dead_end(data)
            return False

        plan = None
        if self._always_plans or self._rollback.needs_plan or self.planner.is_tight(after):
            plan = self.planner.find_plan_after(data, after, self._offers.fuel)
            if plan is None:
                self._offers.refusals += 1
                return False
        self._take(token, after, plan)
        return True

    def _without_overshoot(self, token: int) -> int:
        """A model that was refused `}}` after a number would write more digits instead."""
        shorter = self._overshoots.get(token)
        if shorter is None:
            return token
        after = self.output.cursor.advance(self.output.next_bytes(shorter))
        return shorter if after is not None and after.must_end else token

    def _look_for_dead_end(self, refused: bytes) -> None:
        """A model that may not close a value would ramble on, even if nothing can mend it."""
        cursor = self.output.cursor
        if self.planner.plan is None and not cursor.is_certain and cursor.fails_check(refused):
            self.planner.plan = self.planner.find_plan(self._offers.fuel)
            self._offers.is_dead_end = self.planner.plan is None

    def _take(self, token: int, after: Cursor, plan: bytes | None) -> None:
        self.output.append(token, after)
        self.planner.plan = plan
        self._rollback.note_token()
        self._offers = _Offers()
        if self.compiled and not self.is_looping and has_looped(self.output):
            self.is_looping = not self.planner.closes or self.planner.close_now(self._offers.fuel)

    def recover(self) -> bool:
        """Go on when no offer was taken. Return True if that took a rollback."""
        plan = self.planner.plan
        if plan is None and not self._offers.is_dead_end:
            plan = self.planner.find_plan(Fuel(FUEL_PER_TOKEN))
        if plan is not None:
            self._follow(plan)
            return False
        self._rollback.undo(min_tokens=self.release.token_count)
        self.masks.reset()
        self._offers = _Offers()
        return True

    def rewrite(self, token_count: int, data: bytes) -> bool:
        """Put `data` for all but the first tokens. Return False if the text could not then end."""
        tokens = self._vocabulary.encode(data)
        after = self.output.cursor_after(token_count).advance(data)
        if after is None or not self._banned_tokens.isdisjoint(tokens):
            return False
        plan = self.planner.find_plan_at(after, token_count + len(tokens), Fuel(FUEL_PER_TOKEN))
        if plan is None:
            return False

        while len(self.output.tokens) > token_count:
            self.output.pop()
        self.masks.reset()
        self.planner.follow_rewrite()
        for token in tokens:
            cursor = self.output.cursor
            self._take(token, cursor.advance(self.output.next_bytes(token)) or cursor, plan)
        return True

    def _follow(self, plan: bytes) -> None:
        if not plan:
            self.chose_to_end = True
            return
        token = self.planner.first_token(plan)
        data = self._vocabulary.tokens[token]
        cursor = self.output.cursor
        self._take(token, cursor.advance(data) or cursor, plan[len(data) :])
