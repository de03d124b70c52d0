"""Proposes tokens for one position, and ranks them by how often their like was accepted.

There are three sources: the constraint's hint, the history of earlier outputs under the same
constraint, and prompt lookup.
"""

from collections.abc import Hashable
from operator import attrgetter
from typing import NamedTuple

from castwell.grammars.cursor import Cursor, Hint
from castwell.grammars.vocabulary import Vocabulary
from castwell.models.sampling.history import MAX_COUNT, TokenCounts
from castwell.models.sampling.prompt_lookup import look_up

# A token with this share of so many outputs is proposed alone, which spares the other sources.
_SURE_SHARE = 0.95
_SURE_COUNT = 8

# The chance of a proposal whose category has not been tried yet.
_PRIOR_COPY_VALUE = 0.6
_PRIOR_CLOSE_VALUE = 0.4
_PRIOR_HISTORY = 0.9  # times the token's share
_PRIOR_FORCED_HINT = 0.9
_PRIOR_HINT = 0.5
_PRIOR_HINT_AGAINST_HISTORY = 0.1
_PRIOR_LOOKUP = 0.3

_MAX_JOINED_HINTS = 3


class Proposal(NamedTuple):
    token: int
    chance: float  # of being accepted
    category: Hashable  # proposals of one category share an acceptance rate; None has none


class AcceptanceRates:
    """How often the proposals of each category came true."""

    def __init__(self) -> None:
        self._hits_and_tries: dict[Hashable, tuple[float, float]] = {}

    def proposal(self, token: int, category: Hashable, prior: float) -> Proposal:
        """The prior counts as one try."""
        hits, tries = self._hits_and_tries.get(category, (0.0, 0.0))
        return Proposal(token, (hits + prior) / (tries + 1), category)

    def record(self, proposal: Proposal, sampled: int) -> None:
        if proposal.category is None:
            return
        hits, tries = self._hits_and_tries.get(proposal.category, (0.0, 0.0))
        tries += 1
        if proposal.token == sampled:
            hits += 1
        if tries >= MAX_COUNT:
            hits /= 2
            tries /= 2
        self._hits_and_tries[proposal.category] = hits, tries


class Proposer:
    """For one tenant and adapter, so that no other learns of its traffic from the speed."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self.rates = AcceptanceRates()

    def propose(
        self, cursor: Cursor, context: bytearray, counts: TokenCounts | None
    ) -> list[Proposal]:
        """Return proposals, likeliest first. `counts` is the history of the cursor's state."""
        usual = None
        usual_count = 0
        seen = 0
        if counts:
            usual, usual_count = counts.commonest()
            seen = counts.total
        if usual is not None and seen >= _SURE_COUNT and usual_count / seen > _SURE_SHARE:
            return [Proposal(usual, usual_count / (seen + 0.05), None)]

        if cursor.value_bytes:
            proposals = self._inside_value(cursor, context, usual)
        else:
            proposals = self._outside_value(cursor, context, usual, usual_count, seen)
        return sorted(proposals, key=attrgetter("chance"), reverse=True)

    def _inside_value(
        self, cursor: Cursor, context: bytearray, usual: int | None
    ) -> list[Proposal]:
        """The choice is to go on copying or to close, and the source's next bytes tell which."""
        match = look_up(context, cursor, self._vocabulary)
        closer = usual
        if closer is None:
            closer = self._hinted_token(cursor, cursor.hint())

        evidence = match.strength, match.surroundings
        proposals = []
        if match.token is not None:
            category = "copy", evidence
            proposals.append(self.rates.proposal(match.token, category, _PRIOR_COPY_VALUE))
        if closer is not None:
            category = "close", evidence
            proposals.append(self.rates.proposal(closer, category, _PRIOR_CLOSE_VALUE))
        return proposals

    def _outside_value(
        self, cursor: Cursor, context: bytearray, usual: int | None, usual_count: int, seen: int
    ) -> list[Proposal]:
        """A category notes which other sources agree, as that makes a token much likelier."""
        match = look_up(context, cursor, self._vocabulary)
        hint = cursor.hint()
        hinted = self._hinted_token(cursor, hint)
        situation = hint.kind, hint.is_forced, usual is None

        proposals = []
        category: Hashable
        if usual is not None:
            share = usual_count / seen
            support = min(seen // 2, 3), round(share * 8)  # coarse, so that categories recur
            category = "history", situation, support, usual == hinted, usual == match.token
            proposals.append(self.rates.proposal(usual, category, share * _PRIOR_HISTORY))
        if hinted is not None and hinted != usual:
            prior = _PRIOR_FORCED_HINT if hint.is_forced else _PRIOR_HINT
            if usual is not None:
                prior = _PRIOR_HINT_AGAINST_HISTORY
            category = "hint", situation, hinted == match.token
            proposals.append(self.rates.proposal(hinted, category, prior))
        if match.token is not None and match.token not in (usual, hinted):
            category = "lookup", situation, match.strength
            proposals.append(self.rates.proposal(match.token, category, _PRIOR_LOOKUP))
        return proposals

    def _hinted_token(self, cursor: Cursor, hint: Hint) -> int | None:
        """Return the hint's first token. One token may run over several hints, as `":` does."""
        text = hint.text
        tokens = self._vocabulary.encode(text)
        for _ in range(_MAX_JOINED_HINTS):
            if len(tokens) != 1:
                break
            after = cursor.advance(hint.text)
            if after is None or after.value_bytes is not None:
                break
            cursor = after
            hint = cursor.hint()
            text += hint.text
            tokens = self._vocabulary.encode(text)
        return tokens[0] if tokens else None
