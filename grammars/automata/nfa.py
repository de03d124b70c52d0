"""Nondeterministic automata, from which both the DFAs and the grammar parser are built."""

from castwell.grammars import limits
from castwell.grammars.automata import chars
from castwell.grammars.automata.expr import (
    Alt,
    Automaton,
    Call,
    Chars,
    Expr,
    Lexeme,
    Look,
    Repeat,
    Seq,
    Text,
)
from castwell.grammars.constraint import TooComplexError

Label = Chars | Look | Call | None


class Nfa:
    """Thompson's construction, built from the end of an expression backwards.

    A state with a label has one target, which is reached by matching the label. A state without
    one leads to all of its targets and takes no character.
    """

    def __init__(self) -> None:
        self.labels: list[Label] = []
        self.targets: list[list[int]] = []
        # For a state in a counted repetition, the same place with one more optional round left.
        self.roomier_twins: dict[int, list[int]] = {}

    def add_state(self, label: Label, *targets: int) -> int:
        state = len(self.labels)
        if state >= limits.NFA_STATES:
            raise TooComplexError(
                f"with its repetitions written out, this has over {limits.NFA_STATES:,} parts"
            )
        self.labels.append(label)
        self.targets.append(list(targets))
        return state

    def add_sink(self) -> int:
        """Return a state that takes any character and stays where it is."""
        sink = self.add_state(Chars(chars.EVERY))
        self.targets[sink].append(sink)
        return sink

    def add(self, expr: Expr, end: int) -> int:
        """Return a state from which matching `expr` leads to `end`."""
        entry = end
        match expr:
            case Text(text):
                for character in reversed(text):
                    entry = self.add_state(Chars(chars.of(character)), entry)
                return entry
            case Seq(parts):
                for part in reversed(parts):
                    entry = self.add(part, entry)
                return entry
            case Alt(parts):
                entries = [self.add(part, end) for part in parts]
                return self.add_state(None, *entries)
            case Repeat(body, min_count):
                entry = self._add_optional_rounds(expr, end)
                for _ in range(min_count):
                    next_round = entry
                    entry = self.add(body, next_round)
                    if entry == next_round:  # the body is empty, however often it is repeated
                        break
                return entry
            case Lexeme(body):
                return self.add(body, end)
            case Automaton():
                return self._add_automaton(expr, end)
        return self.add_state(expr, end)

    def _add_optional_rounds(self, repeat: Repeat, end: int) -> int:
        """Add the rounds of a repetition that come after its minimum."""
        entry = self.add_state(None, end)
        if repeat.max_count is None:
            self.targets[entry].append(self.add(repeat.body, entry))
            return entry
        first_state = len(self.labels)
        round_count = repeat.max_count - repeat.min_count
        for _ in range(round_count):
            another_round = self.add(repeat.body, entry)
            entry = self.add_state(None, another_round, end)
        if round_count > 1:
            self._note_twins(first_state, round_count)
        return entry

    def _note_twins(self, first_state: int, round_count: int) -> None:
        """The states from `first_state` on are rounds of one size, the final round first."""
        round_size = (len(self.labels) - first_state) // round_count
        for state in range(first_state, len(self.labels) - round_size):
            if isinstance(self.labels[state], Chars):
                self.roomier_twins.setdefault(state, []).append(state + round_size)

    def _add_automaton(self, automaton: Automaton, end: int) -> int:
        states = [self.add_state(None) for _ in automaton.moves]
        for number, moves in enumerate(automaton.moves):
            state = states[number]
            if number in automaton.accepting:
                self.targets[state].append(end)
            elif len(moves) == 1:  # with no choice to make, the parser is spared a step
                [(ranges, target)] = moves
                self.labels[state] = Chars(ranges)
                self.targets[state].append(states[target])
                continue
            for ranges, target in moves:
                self.targets[state].append(self.add_state(Chars(ranges), states[target]))
        return states[0]
