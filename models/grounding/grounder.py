"""Chooses an extraction's tokens, in a sampler's place."""

from collections.abc import Callable, Hashable, Iterator

import numpy as np

from castwell.grammars.cursor import Cursor
from castwell.grammars.decoding.guide import Guide
from castwell.grammars.forms.schema.parser import BEFORE_VALUE, IN_SCALAR
from castwell.grammars.grounding.cues import CuesByKey
from castwell.grammars.grounding.cursor import QuotingCursor
from castwell.grammars.grounding.mentions import Mentions
from castwell.models.arrays import Logits, TokenIds
from castwell.models.grounding.favourites import Favourites, find_favourites
from castwell.models.grounding.moves import Move, MoveFinder, Moves
from castwell.models.grounding.review import Reviewer
from castwell.models.grounding.trail import Step, Trail
from castwell.models.grounding.weights import WEIGHTS
from castwell.models.protocol import Evidence, Grounding
from castwell.models.sampling.drafter import Draft
from castwell.models.sampling.sampler import Sampler

_MIN_MERIT = 1e-30


class Grounder:
    def __init__(
        self, guide: Guide, sampler: Sampler, mentions: Mentions, grounding: Grounding
    ) -> None:
        self._guide = guide
        self._output = guide.output
        self._sampler = sampler
        self._mentions = mentions
        self._cues = CuesByKey(mentions, grounding.descriptions)
        self._weights = WEIGHTS[grounding.teacher]
        self._trail = Trail(guide)
        self._reviewer = Reviewer(guide.output, self._trail, mentions, self._cues, self._weights)
        self._favourites: dict[Hashable, Favourites] = {}  # by field
        self._due: list[int] = []  # the tokens that finish the latest move
        self._offered = Step()

    def candidates(self, logits_of: Callable[[TokenIds | None], Logits]) -> Iterator[int]:
        """Yield tokens, best first. The caller stops at the first that the guide takes."""
        cursor = QuotingCursor.inside(self._output.cursor)
        yield from self._offer(self._due or self._due_tokens(cursor), Step())
        is_at_value = cursor.phase in (BEFORE_VALUE, IN_SCALAR) and cursor.due_constant() is None
        if is_at_value:
            moves, willingness = self._find_moves(cursor, logits_of)
            total = max(sum(move.merit for move in moves), _MIN_MERIT)
            for move in self._in_order(moves):
                yield from self._offer(self._tokens_of(move), Step(move.merit / total, willingness))
        self._due = []
        self._offered = Step(willingness=0 if is_at_value else 1)
        yield from self._sampler.ranked(self._guide, logits_of)

    def review(self) -> bool:
        """Call this when the guide has taken a token. Return whether some were taken back."""
        self._trail.add(self._offered)
        was_taken_back = self._reviewer.review()
        if was_taken_back:
            self._due = []
        return was_taken_back

    def trimmed(self, draft: Draft) -> Draft:
        """Cut a draft where it enters a value that will likely be taken back, with all after it."""
        if not self._weights.min_inferred_confidence:
            return draft
        start = self._trail.open_value_start()
        if start is not None and self._is_doubtful(self._trail.cursor_at(start)):
            return draft.first(0)
        for index, cursor in enumerate(draft.cursors[:-1]):
            if self._is_doubtful(cursor):
                opens_string = self._output.vocabulary.tokens[draft.tokens[index]].endswith(b'"')
                return draft.first(index + opens_string)
        return draft

    def _is_doubtful(self, cursor: Cursor) -> bool:
        before = QuotingCursor.inside(cursor)
        return before.phase is BEFORE_VALUE and self._reviewer.can_only_infer(before)

    def follow_rollback(self) -> None:
        """Call this when the guide has taken tokens back."""
        self._trail.keep(len(self._output.tokens))
        self._reviewer.follow_rollback()
        self._due = []

    def evidence(self) -> list[Evidence]:
        return self._reviewer.evidence()

    def _offer(self, tokens: list[int], step: Step) -> list[int]:
        self._due = tokens[1:]
        self._offered = step
        return tokens[:1]

    def _due_tokens(self, cursor: QuotingCursor) -> list[int]:
        """Where the schema leaves no choice, the text goes on one line, in the fewest tokens."""
        if self._output.cursor.undecided_from is not None:
            return []
        return list(self._output.vocabulary.encode(cursor.due_text()))

    def _find_moves(
        self, cursor: QuotingCursor, logits_of: Callable[[TokenIds | None], Logits]
    ) -> Moves:
        before = cursor
        written = b""
        start = self._trail.open_value_start()
        if start is not None:
            before = QuotingCursor.inside(self._trail.cursor_at(start))
            written = bytes(self._output.text[start:])
        is_number = bool(written) and not written.startswith(b'"') and before.is_held(written[:1])

        unsigned = written.removeprefix(b"-")
        pairs = self._favourites_at(before).items()
        rests = {text[len(unsigned) :]: each for text, each in pairs if text.startswith(unsigned)}
        reads_all = bool(written) or cursor.allows_many_tokens
        tokens = None if reads_all else self._output.vocabulary.openers
        logits = self._sampler.adjusted(logits_of, tokens, self._output.tokens)
        return MoveFinder(self._output, rests, written, is_number, self._weights).find(logits)

    def _favourites_at(self, before: QuotingCursor) -> Favourites:
        field = before.field
        if field not in self._favourites:
            cues = self._cues.of(before.key)
            self._favourites[field] = find_favourites(before, self._mentions, cues)
        return self._favourites[field]

    def _tokens_of(self, move: Move) -> list[int]:
        if self._output.next_bytes(move.token) == move.data:
            return [move.token]
        return list(self._output.vocabulary.encode(move.data))

    def _in_order(self, moves: list[Move]) -> list[Move]:
        tokens = np.array([move.token for move in moves], np.int64)
        logits = np.log(np.array([max(move.merit, _MIN_MERIT) for move in moves], np.float32))
        order = self._sampler.order(tokens, logits, position=len(self._output.tokens))
        return [moves[index] for index in order]
