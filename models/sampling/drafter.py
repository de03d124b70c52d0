"""Speculative decoding with no draft model: guesses tokens, so that one pass verifies many.

A drafted token is accepted only if sampling picks that very token, so drafts change the speed
and nothing else. How often each category of proposal comes true is learned as the server runs.
"""

from collections import defaultdict
from collections.abc import Hashable
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

from castwell.grammars.cursor import Cursor
from castwell.grammars.decoding.compiled import Compiled
from castwell.grammars.decoding.guide import Guide
from castwell.grammars.engines import MAX_DRAFT_TOKENS
from castwell.grammars.vocabulary import Vocabulary
from castwell.models.sampling.history import History
from castwell.models.sampling.proposals import Proposal, Proposer

_SEQUENCE_ROWS = 0.5  # what a sequence costs a pass beside its rows: reading its cache, and Python
_AVERAGED_DRAFTS = 64


class Draft(NamedTuple):
    """`cursors` and `proposals` have an entry before each token, and one after the last."""

    tokens: list[int]
    cursors: list[Cursor]
    proposals: list[list[Proposal]]

    @classmethod
    def of_known_tokens(cls, tokens: list[int], cursor: Cursor) -> Draft:
        """Return a draft whose tokens do not move the cursor: none at all, or free text."""
        positions = len(tokens) + 1
        return cls(tokens, [cursor] * positions, [[]] * positions)

    def first(self, token_count: int) -> Draft:
        positions = token_count + 1
        return Draft(
            self.tokens[:token_count], self.cursors[:positions], self.proposals[:positions]
        )


class Drafter:
    def __init__(self, vocabulary: Vocabulary, pass_rows: float) -> None:
        """`pass_rows` is the fixed cost of a forward pass, as a number of rows."""
        self._vocabulary = vocabulary
        self._pass_rows = pass_rows
        self._proposers = defaultdict[Hashable, Proposer](partial(Proposer, vocabulary))
        # These are by scope too, and are evicted with their constraints.
        self._histories = WeakKeyDictionary[Compiled, dict[Hashable, History]]()
        # Moving averages, for one sequence in one pass.
        self._mean_tokens = 2.0
        self._mean_rows = 2.0

    def min_chance(self, sequences: int) -> float:
        """Return the chance of acceptance from which a draft's row is worth running.

        That is the tokens which a pass gives for each row that it costs.
        """
        # Arithmetic hides more of the fixed cost as the batch grows.
        fixed_rows = self._pass_rows**2 / (self._pass_rows + sequences)
        rows = fixed_rows + sequences * (self._mean_rows + _SEQUENCE_ROWS)
        return sequences * self._mean_tokens / rows

    def record_verification(self, tokens: int, rows: int) -> None:
        self._mean_tokens += (tokens - self._mean_tokens) / _AVERAGED_DRAFTS
        self._mean_rows += (rows - self._mean_rows) / _AVERAGED_DRAFTS

    def draft(
        self, guide: Guide, scope: Hashable, prompt: bytes, min_chance: float, max_tokens: int
    ) -> Draft:
        """Add tokens while the chance that all of them are accepted is at least `min_chance`."""
        output = guide.output
        proposer = self._proposers[scope]
        history = self._history(guide, scope)
        max_tokens = min(
            max_tokens, MAX_DRAFT_TOKENS, guide.planner.budget - len(output.tokens) - 1
        )
        context = bytearray(prompt) + output.text[output.length_after(0) :]
        cursor = output.cursor
        chance = 1.0
        draft = Draft([], [cursor], [])
        while True:
            counts = history.counts_at(cursor) if history else None
            proposals = proposer.propose(cursor, context, counts)
            draft.proposals.append(proposals)
            if len(draft.tokens) >= max_tokens:
                return draft
            chosen = self._first_allowed(proposals, cursor, chance, min_chance)
            if chosen is None:
                return draft
            proposal, cursor = chosen
            if cursor.must_end:  # nothing would be read from the last token's row
                return draft
            chance *= proposal.chance
            context += self._vocabulary.tokens[proposal.token]
            draft.tokens.append(proposal.token)
            draft.cursors.append(cursor)

    def _first_allowed(
        self, proposals: list[Proposal], cursor: Cursor, chance: float, min_chance: float
    ) -> tuple[Proposal, Cursor] | None:
        for proposal in proposals:
            if chance * proposal.chance < min_chance:
                break
            data = self._vocabulary.tokens[proposal.token]
            after = cursor.advance(data) if data else None
            if after is not None:
                return proposal, after
        return None

    def learn(
        self, guide: Guide, scope: Hashable, before: Cursor, proposals: list[Proposal]
    ) -> None:
        """Note the token that the guide has just taken at `before`."""
        token = guide.output.tokens[-1]
        rates = self._proposers[scope].rates
        for proposal in proposals:
            rates.record(proposal, token)
        history = self._history(guide, scope)
        if history and guide.planner.steered_from is None:
            history.add(before, token, guide.output.cursor)

    def _history(self, guide: Guide, scope: Hashable) -> History | None:
        if guide.compiled is None:
            return None
        if guide.compiled not in self._histories:
            self._histories[guide.compiled] = defaultdict(History)
        return self._histories[guide.compiled][scope]
