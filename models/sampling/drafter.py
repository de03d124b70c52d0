"""Guesses a text's next tokens, so that one forward pass can verify many.

A guess is kept only if sampling picks that very token, so drafts change the speed and nothing else. Guesses come from
the constraint's own spelling, from what earlier texts did at the same place in it, and from copying the prompt or the
output. How often each kind comes true is learned as the server runs.
"""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from castwell.grammars.cursor import Cursor
from castwell.grammars.decoding.guide import Guide
from castwell.grammars.engines import LOOK_AHEAD
from castwell.grammars.vocabulary import Vocabulary

_TURN_ROWS = 0.5  # what a sequence adds to a pass beside its rows: reading its cache, and Python
_MOST_PLACES = 2048  # remembered for one constraint
_FREE_TEXT = (
    -1
)  # stands for any token that the constraint does not spell out: those are never remembered
_MEMORY = 512  # counts are halved when they reach this, so that they follow the traffic
_MATCH_LENGTHS = (4, 8, 16, 32)
_COPIED_BYTES = 20
_CHARACTER_KINDS = bytes(
    ord(
        "a"
        if c.islower()
        else "A"
        if c.isupper()
        else "0"
        if c.isdigit()
        else c
        if c in ' \n\0".,'
        else "-"
    )
    for c in (chr(byte) if byte < 0x80 else "a" for byte in range(256))
)


class _Guess(NamedTuple):
    token: int
    kind: Hashable  # guesses of one kind share a record of success
    prior: float


_Records = dict[Hashable, list[float]]  # hits and tries, by kind of guess


class Draft(NamedTuple):
    """`guesses` and `cursors` are for the position before each token, and for the one after the last."""

    tokens: list[int]
    cursors: list[Cursor]
    guesses: list[list[_Guess]]


class Drafter:
    def __init__(self, vocabulary: Vocabulary, pass_rows: float) -> None:
        """`pass_rows` is the fixed cost of a forward pass, as a number of rows."""
        self._vocabulary, self._pass_rows = vocabulary, pass_rows
        self._records: defaultdict[int, _Records] = defaultdict(dict)  # by tenant
        self._tokens_per_turn, self._rows_per_turn = 2.0, 2.0

    def threshold(self, sequences: int) -> float:
        """A row is worth running if its chance of giving a token beats what the average row gives."""
        fixed = self._pass_rows**2 / (
            self._pass_rows + sequences
        )  # arithmetic hides more of it as the batch grows
        return (
            sequences
            * self._tokens_per_turn
            / (fixed + sequences * (self._rows_per_turn + _TURN_ROWS))
        )

    def record_turn(self, tokens: int, rows: int) -> None:
        self._tokens_per_turn += (tokens - self._tokens_per_turn) / 64
        self._rows_per_turn += (rows - self._rows_per_turn) / 64

    def draft(self, guide: Guide, tenant: int, prompt: bytes, threshold: float, most: int) -> Draft:
        draft = Draft([], [guide.cursor], [])
        habits = guide.compiled.habits if guide.compiled else {}
        context = bytearray(prompt) + guide.text
        room = min(most, LOOK_AHEAD, guide.budget - len(guide.tokens) - 1)
        chance = 1.0
        while True:
            cursor = draft.cursors[-1]
            habit = habits.get(self._place(cursor))
            ranked = self._rank(cursor, habit, context, self._records[tenant])
            draft.guesses.append([guess for _, guess in ranked if guess.kind])
            for likelihood, guess in ranked:
                data = self._vocabulary.tokens[guess.token]
                if chance * likelihood < threshold or len(draft.tokens) >= room:
                    return draft
                if data and (after := cursor.advance(data)):
                    break
            else:
                return draft
            if after.must_end:  # nothing is read from the last token's row
                return draft
            chance *= likelihood
            context += data
            draft.tokens.append(guess.token)
            draft.cursors.append(after)

    def learn(self, guide: Guide, tenant: int, before: Cursor, guesses: list[_Guess]) -> None:
        """Note the token that the guide has just taken at `before`."""
        token = guide.tokens[-1]
        for guess in guesses:
            record = self._records[tenant].setdefault(guess.kind, [0.0, 0.0])
            record[0] += guess.token == token
            record[1] += 1
            if record[1] >= _MEMORY:
                record[:] = record[0] / 2, record[1] / 2
        if (
            not guide.compiled
            or guide.steered_from is not None
            or (place := self._place(before)) is None
        ):
            return
        habits = guide.compiled.habits
        if place in habits or len(habits) < _MOST_PLACES:
            habit = habits.setdefault(place, {})
            token = token if guide.cursor.free_bytes == before.free_bytes else _FREE_TEXT
            habit[token] = habit.get(token, 0) + 1
            if habit[token] >= _MEMORY:
                habits[place] = {known: count // 2 for known, count in habit.items() if count > 1}

    @staticmethod
    def _place(cursor: Cursor) -> Hashable:
        place = cursor.state_key
        return place if place is None or not cursor.value_bytes else (place,)

    def _rank(
        self, cursor: Cursor, habit: dict[int, int] | None, context: bytearray, records: _Records
    ) -> list[tuple[float, _Guess]]:
        written = cursor.value_bytes
        usual, share, seen = None, 0.0, 0
        if habit and (
            usual := max((t for t in habit if t != _FREE_TEXT), key=habit.__getitem__, default=None)
        ):
            seen = sum(habit.values())
            share = habit[usual] / seen
            if seen >= 8 and share > 0.95:
                return [(habit[usual] / (seen + 0.05), _Guess(usual, None, share))]
        copied, source = self._copy(context, written, cursor.allows_many_tokens)
        if (
            written
        ):  # in a free value the choice is to go on copying or to close, and the source tells which
            closer = usual or self._spelled(cursor)[1]
            guesses = [_Guess(copied, ("copy", source), 0.6)] if copied is not None else []
            guesses += [_Guess(closer, ("close", source), 0.4)] if closer is not None else []
        else:
            kind, spelled = self._spelled(cursor)
            guesses = []
            if usual is not None:
                agreed = usual == spelled, usual == copied
                guesses.append(
                    _Guess(
                        usual,
                        ("habit", kind, min(seen // 2, 3), round(share * 8), agreed),
                        share * 0.9,
                    )
                )
            if spelled is not None and spelled != usual:
                prior = 0.1 if usual else 0.9 if kind.endswith("!") else 0.5
                guesses.append(
                    _Guess(spelled, ("spelled", kind, usual is None, spelled == copied), prior)
                )
            if copied is not None and copied not in (usual, spelled):
                guesses.append(_Guess(copied, ("repeat", kind, usual is None, source[0]), 0.3))
        return sorted(
            ((self._likelihood(guess, records), guess) for guess in guesses),
            key=lambda pair: -pair[0],
        )

    @staticmethod
    def _likelihood(guess: _Guess, records: _Records) -> float:
        hits, tries = records.get(guess.kind, (0.0, 0.0))
        return (hits + guess.prior) / (tries + 1)

    def _spelled(self, cursor: Cursor) -> tuple[str, int | None]:
        """Return the first token of what the constraint suggests, which may run over several of its hints."""
        kind, text, forced = cursor.hint()
        kind = kind + "!" * forced
        piece, tokens = text, self._vocabulary.encode(text)
        for _ in range(3):
            if (
                len(tokens) != 1
                or not (after := cursor.advance(piece))
                or after.value_bytes is not None
            ):
                break
            cursor, piece = after, after.hint()[1]
            tokens = self._vocabulary.encode(text := text + piece)
        return kind, tokens[0] if tokens else None

    def _copy(
        self, context: bytearray, written: int | None, wide: bool
    ) -> tuple[int | None, tuple[Hashable, ...]]:
        """Find the end of the text earlier on. Return the token that followed there, and what kind of match it is."""
        end, found, length = len(context) - 1, -1, 0
        if written:
            value = context[-min(written, _MATCH_LENGTHS[-1]) :]
            if (
                found := context.rfind(b" " + value, 0, end)
            ) >= 0:  # a whole word is likelier than part of one
                found += 1
            else:
                found = context.rfind(value, 0, end)
            length = len(value)
        if found < 0:
            written = None
            for longer in _MATCH_LENGTHS[
                wide:
            ]:  # in prose the shortest match tells too little to be worth its time
                if (place := context.rfind(context[-longer:], 0, end)) < 0:
                    break
                found, length = place, longer
        if found < 0:
            return None, (0,)
        following = bytes(context[found + length : found + length + _COPIED_BYTES])
        tokens = self._vocabulary.encode(following.partition(b"\0")[0])
        if not written:
            return tokens[0] if tokens else None, (length,)
        shape = (context[-written : len(context) - written + 1] + following[:2]).translate(
            _CHARACTER_KINDS
        )
        return tokens[0] if tokens else None, (min(written // 3, 2), bytes(shape))
