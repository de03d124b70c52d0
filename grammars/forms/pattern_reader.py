"""The reader for the texts that a DFA accepts."""

from array import array
from typing import cast

from castwell.grammars import limits
from castwell.grammars.automata import chars
from castwell.grammars.automata.dfa import DEAD, Dfa
from castwell.grammars.automata.lengths import ExactLengths
from castwell.grammars.constraint import TooComplexError
from castwell.grammars.forms.reader import Reader

# The DFA's state, the count of characters read, and the bytes so far of an incomplete character.
# It is a plain tuple because every byte makes one.
PatternState = tuple[int, int, bytes]


class PatternReader(Reader):
    """Reads what a DFA accepts, within bounds on the number of characters.

    Characters are in UTF-8, unless a subclass overrides `decode` and `spell`.
    """

    start: PatternState = (0, 0, b"")

    def __init__(self, dfa: Dfa, min_length: int = 0, max_length: int | None = None) -> None:
        if min_length > limits.SHORTEST_TEXT_BYTES:
            raise TooComplexError(
                f"a minimum length of {min_length:,} is over {limits.SHORTEST_TEXT_BYTES:,}"
            )
        self.dfa = dfa
        self.min_length = min_length
        self.max_length = max_length
        self._lengths = ExactLengths(dfa, min_length)
        self._class_fillers = []
        self._free_text_classes = []
        for class_id, ranges in enumerate(dfa.classes):
            self._class_fillers.append(self.spell(chars.plainest(ranges).code_point))
            if chars.has_most_letters(ranges):
                self._free_text_classes.append(class_id)
        self._last_filler = (array("i", [DEAD]), array("i", [0]), b"")

    def decode(self, data: bytes) -> int | chars.Ranges:
        """Return the code point that `data` spells, or those that it may yet spell."""
        return chars.read_utf8(data)

    def spell(self, code_point: int, partial: bytes = b"") -> bytes:
        """Return all the bytes of a character, in a spelling that starts with `partial`."""
        return chr(code_point).encode()

    def step(self, state: PatternState, byte: int) -> PatternState | None:
        dfa_state, count, partial = state
        partial += bytes((byte,))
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
        if not self.dfa.moves:
            return None
        dfa_state, count, partial = state
        rest_of_character = b""
        if partial:
            possible = cast(chars.Ranges, self.decode(partial))
            code_point = self._best_character(dfa_state, count, possible) or 0
            rest_of_character = self.spell(code_point, partial)[len(partial) :]
            dfa_state = self.dfa.move(dfa_state, code_point)
            count += 1
        needed = self._characters_needed(dfa_state, count)
        if needed is None:
            return None
        return rest_of_character + self._filler(dfa_state, needed)

    def is_accepting(self, state: PatternState) -> bool:
        dfa_state, count, partial = state
        return not partial and count >= self.min_length and self.dfa.distances[dfa_state] == 0

    def must_end(self, state: PatternState) -> bool:
        dfa_state, _, _ = state
        return max(self.dfa.moves[dfa_state]) == DEAD

    def allows_many_tokens(self, state: PatternState) -> bool:
        dfa_state, _, partial = state
        if partial:
            return False
        targets = self.dfa.moves[dfa_state]
        return any(targets[class_id] != DEAD for class_id in self._free_text_classes)

    def _characters_needed(self, dfa_state: int, count: int) -> int | None:
        """Return the fewest further characters with which the text is accepted, if it can be."""
        if dfa_state == DEAD:
            return None
        needed = self.dfa.distances[dfa_state]
        if count + needed < self.min_length:
            padded = self._lengths.shortest(dfa_state, self.min_length - count)
            if padded is None:
                return None
            needed = padded
        if self.max_length is not None and count + needed > self.max_length:
            return None
        return needed

    def _best_character(self, dfa_state: int, count: int, possible: chars.Ranges) -> int | None:
        """Return the plainest of the possible characters after which the text ends soonest."""
        options = []
        for ranges, target in zip(self.dfa.classes, self.dfa.moves[dfa_state], strict=False):
            needed = self._characters_needed(target, count + 1)
            if needed is None:
                continue
            allowed = chars.intersect(ranges, possible)
            if allowed:
                options.append((needed, chars.plainest(allowed)))
        if not options:
            return None
        _, plainest = min(options)
        return plainest.code_point

    def _filler(self, dfa_state: int, length: int) -> bytes:
        """Return the plainest text of `length` characters that is accepted from `dfa_state`.

        Successive tokens ask for nearly the same text. So the last one is kept, with the state and
        the bytes left at each count of characters left, and is joined as soon as its path is met.
        """
        states, sizes, last_text = self._last_filler
        is_padded = length != self.dfa.distances[dfa_state]
        new_steps = []
        while length and (length >= len(states) or states[length] != dfa_state):
            length -= 1
            class_id, target = self._plainest_move(dfa_state, length, is_padded)
            new_steps.append((dfa_state, self._class_fillers[class_id]))
            dfa_state = target
        shared_text = last_text[len(last_text) - sizes[length] :]
        if not new_steps:
            return shared_text

        text = b"".join([character for _, character in new_steps]) + shared_text
        states = states[: length + 1]
        sizes = sizes[: length + 1]
        for source, character in reversed(new_steps):
            states.append(source)
            sizes.append(sizes[-1] + len(character))
        self._last_filler = (states, sizes, text)
        return text

    def _plainest_move(self, dfa_state: int, length: int, is_padded: bool) -> tuple[int, int]:
        """Return the first class, and its target, that leaves `length` characters to write."""
        for class_id, target in enumerate(self.dfa.moves[dfa_state]):
            if target == DEAD:
                continue
            if is_padded:
                fits = target in self._lengths.states(length)
            else:
                fits = self.dfa.distances[target] == length
            if fits:
                return class_id, target
        raise AssertionError("no text of this length is accepted")
