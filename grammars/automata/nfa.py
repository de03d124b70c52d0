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
    """A state with a label has one target, reached through that label. One without leads to all of its targets."""

    def __init__(self) -> None:
        self.labels: list[Label] = []
        self.targets: list[list[int]] = []

    def state(self, label: Label, *targets: int) -> int:
        if len(self.labels) >= limits.NFA_STATES:
            raise TooComplexError(
                f"with its repetitions written out, this has over {limits.NFA_STATES:,} parts"
            )
        self.labels.append(label)
        self.targets.append(list(targets))
        return len(self.labels) - 1

    def add(self, expr: Expr, then: int) -> int:
        """Return a state from which matching `expr` leads to `then`."""
        match expr:
            case Text(text):
                for character in reversed(text):
                    then = self.state(Chars(chars.of(character)), then)
                return then
            case Seq(parts):
                for part in reversed(parts):
                    then = self.add(part, then)
                return then
            case Alt(parts):
                return self.state(None, *(self.add(part, then) for part in parts))
            case Repeat(body, least):
                entry = self._add_optional_rounds(expr, then)
                for _ in range(least):
                    before, entry = entry, self.add(body, entry)
                    if entry == before:  # the body is empty, however often it is repeated
                        break
                return entry
            case Lexeme(body):
                return self.add(body, then)
            case Automaton():
                return self._add_automaton(expr, then)
        return self.state(expr, then)

    def _add_optional_rounds(self, repeat: Repeat, then: int) -> int:
        entry = self.state(None, then)
        if repeat.most is None:
            self.targets[entry].append(self.add(repeat.body, entry))
        for _ in range((repeat.most or repeat.least) - repeat.least):
            entry = self.state(None, self.add(repeat.body, entry), then)
        return entry

    def _add_automaton(self, automaton: Automaton, then: int) -> int:
        states = [self.state(None) for _ in automaton.moves]
        for number, moves in enumerate(automaton.moves):
            state = states[number]
            if number in automaton.accepting:
                self.targets[state].append(then)
            elif len(moves) == 1:  # with no choice to make, the parser is spared a step
                [(ranges, target)] = moves
                self.labels[state] = Chars(ranges)
                self.targets[state].append(states[target])
                continue
            for ranges, target in moves:
                self.targets[state].append(self.state(Chars(ranges), states[target]))
        return states[0]
