"""The reader for the texts that a DFA accepts."""

from collections.abc import Iterable
from typing import cast

from castwell.grammars import limits
from castwell.grammars.automata import chars
from castwell.grammars.automata.dfa import Dfa, State
from castwell.grammars.automata.endings import distance, plainest_ending
from castwell.grammars.automata.outlook import INFINITE
from castwell.grammars.constraint import TooComplexError
from castwell.grammars.forms.reader import Reader

# The DFA's state, the count of characters read, and the bytes so far of an incomplete character.
# It is a plain tuple because every byte makes one.
PatternState = tuple[State, int, bytes]

_AS_BYTES = [bytes((byte,)) for byte in range(256)]


class PatternReader(Reader):
    """Reads what a DFA accepts, within bounds on the number of characters.

    Characters are in UTF-8, unless a subclass overrides `decode` and the ways to spell.
    """

    start: PatternState

    def __init__(self, dfa: Dfa, min_length: int = 0, max_length: int | None = None) -> None:
        if min_length > limits.SHORTEST_TEXT_BYTES:
            raise TooComplexError(
                f"a minimum length of {min_length:,} is over {limits.SHORTEST_TEXT_BYTES:,}"
            )
        self.dfa = dfa
        self.start = (dfa.start, 0, b"")
        self.min_length = min_length
        self.max_length = max_length
        self._length_limit = INFINITE - 1
        if max_length is not None:
            self._length_limit = min(max_length, self._length_limit)
        self._free_text_classes = [
            class_id
            for class_id, ranges in enumerate(dfa.classes)
            if chars.has_most_letters(ranges)
        ]

    @property
    def is_empty(self) -> bool:
        """Whether it accepts no text at all."""
        return self._characters_needed(self.dfa.start, 0) is None

    def decode(self, data: bytes) -> int | chars.Ranges:
        """Return the code point that `data` spells, or those that it may yet spell."""
        return chars.read_utf8(data)

    def spell(self, text: str) -> bytes:
        return text.encode()

    def spell_character(self, code_point: int, partial: bytes) -> bytes:
        """Return all the bytes of a character, in a spelling that starts with `partial`."""
        return self.spell(chr(code_point))

    def step(self, state: PatternState, byte: int) -> PatternState | None:
        dfa_state, count, partial = state
        partial += _AS_BYTES[byte]
        decoded = self.decode(partial)
        if isinstance(decoded, int):
            dfa_state = self.dfa.move(dfa_state, decoded)
            if self._characters_needed(dfa_state, count + 1) is None:
                return None
            return dfa_state, count + 1, b""
        if self._best_character(dfa_state, count, decoded) is None:
            return None
        return dfa_state, count, partial

    def ending(self, state: PatternState) -> bytes | None:
        dfa_state, count, partial = state
        rest_of_character = b""
        if partial:
            possible = cast(chars.Ranges, self.decode(partial))
            code_point = self._best_character(dfa_state, count, possible) or 0
            rest_of_character = self.spell_character(code_point, partial)[len(partial) :]
            dfa_state = self.dfa.move(dfa_state, code_point)
            count += 1
        needed = self._characters_needed(dfa_state, count)
        if needed is None:
            return None
        if not needed:
            return rest_of_character
        owed = max(self.min_length - count, 0)
        return rest_of_character + self.spell(plainest_ending(self.dfa, dfa_state, owed, needed))

    def is_accepting(self, state: PatternState) -> bool:
        dfa_state, count, partial = state
        return not partial and count >= self.min_length and dfa_state.is_accepting

    def must_end(self, state: PatternState) -> bool:
        dfa_state, _, _ = state
        if dfa_state.must_end is None:
            dfa_state.must_end = not self._can_take_any(dfa_state, dfa_state.next_classes)
        return dfa_state.must_end

    def allows_many_tokens(self, state: PatternState) -> bool:
        dfa_state, _, partial = state
        if partial:
            return False
        if dfa_state.allows_free_text is None:
            dfa_state.allows_free_text = self._can_take_any(dfa_state, self._free_text_classes)
        return dfa_state.allows_free_text

    def _can_take_any(self, dfa_state: State, class_ids: Iterable[int]) -> bool:
        """The bounds on the length are left out, as other readers share the state."""
        targets = (self.dfa.move_by_class(dfa_state, class_id) for class_id in class_ids)
        return any(distance(self.dfa, target) < INFINITE for target in targets)

    def _characters_needed(self, dfa_state: State, count: int) -> int | None:
        """Return the fewest further characters with which the text is accepted, if it can be."""
        room = self._length_limit - count
        needed = dfa_state.distances.get(0)
        if needed is None:
            needed = distance(self.dfa, dfa_state, limit=room)
        owed = self.min_length - count
        if needed < owed:
            needed = owed if dfa_state.has_loop else distance(self.dfa, dfa_state, owed, room)
        if needed > room:
            return None
        return needed

    def _best_character(self, dfa_state: State, count: int, possible: chars.Ranges) -> int | None:
        """Return the plainest of the possible characters after which the text ends soonest."""
        options = []
        for class_id in dfa_state.next_classes:
            allowed = chars.intersect(self.dfa.classes[class_id], possible)
            if not allowed:
                continue
            needed = self._characters_needed(self.dfa.move_by_class(dfa_state, class_id), count + 1)
            if needed is not None:
                options.append((needed, chars.plainest(allowed)))
        if not options:
            return None
        _, plainest = min(options)
        return plainest.code_point
