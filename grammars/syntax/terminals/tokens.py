"""A terminal's tokens in each context, and the contexts that they leave for the next one."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from castwell.grammars.automata import chars
from castwell.grammars.automata.dfa import check_size
from castwell.grammars.automata.expr import Automaton, Moves
from castwell.grammars.syntax.terminals.guards import ALWAYS, Guard, passing
from castwell.grammars.syntax.terminals.numbering import Numbering
from castwell.grammars.syntax.terminals.scanner import ANY_PREVIOUS, TEXT_START, Scanner

_intersect = lru_cache(maxsize=4096)(chars.intersect)  # `\w` has hundreds of ranges


class Context(NamedTuple):
    """All that the text before a token and the text from there on know of each other."""

    previous: int  # the class of the last character
    guard: Guard


class _State(NamedTuple):
    scanned: int  # the scanner's state
    context: Context


_ANY_CLASS = 0  # stands in where the last character makes no difference
FREE = Context(_ANY_CLASS, ALWAYS)


class Tokens(NamedTuple):
    """A terminal's tokens in one context."""

    moves: tuple[Moves, ...]
    ends: dict[Context, list[int]]  # the accepting states, by the context that they leave

    def ending_in(self, contexts: Iterable[Context]) -> Automaton:
        accepting = frozenset(state for context in contexts for state in self.ends[context])
        return Automaton(self.moves, accepting)


class Lexicon:
    def __init__(self, scanners: Iterable[Scanner]) -> None:
        """Characters form one class unless some terminal's look-behind tells them apart."""
        self._classes = [ANY_PREVIOUS]
        splits = (tuple(ranges for ranges, _ in scanner.entries) for scanner in scanners)
        for split in dict.fromkeys(splits):
            parts = [_intersect(ranges, part) for ranges in self._classes for part in split]
            self._classes = [part for part in parts if part]
        self._simplified: dict[tuple[Context, frozenset[Scanner]], Context] = {}
        [(_, previous)] = self._by_class(TEXT_START)
        self.first_context = Context(previous, ALWAYS)

    def simplified(self, context: Context, scanners: frozenset[Scanner]) -> Context:
        """Forget what makes no difference if the next character belongs to one of `scanners`."""
        if (context, scanners) not in self._simplified:
            previous, guard = context
            if all(len(scanner.entries) == 1 for scanner in scanners):
                previous = _ANY_CLASS
            if all(_is_unhindered(scanner, guard) for scanner in scanners):
                guard = ALWAYS
            self._simplified[context, scanners] = Context(previous, guard)
        return self._simplified[context, scanners]

    def tokens(self, scanner: Scanner, context: Context) -> Tokens:
        if context == FREE and len(self._classes) == 1:
            return _as_scanned(scanner)
        previous = self._classes[context.previous][:1]
        entry = next(state for ranges, state in scanner.entries if _intersect(previous, ranges))
        states = Numbering(_State(entry, context))
        moves = []
        ends: dict[Context, list[int]] = {}
        for number, state in enumerate(states):
            row = [(ranges, states.number(after)) for ranges, after in self._moves(scanner, state)]
            moves.append(tuple(row))
            check_size(len(states) - len(scanner.moves))
            guard = scanner.guards[state.scanned]
            if guard is not None:
                left = Context(state.context.previous, state.context.guard | guard)
                ends.setdefault(left, []).append(number)
        return Tokens(tuple(moves), ends)

    def _moves(self, scanner: Scanner, state: _State) -> list[tuple[chars.Ranges, _State]]:
        moves = []
        for ranges, target in scanner.moves[state.scanned]:
            for allowed, owed in passing(state.context.guard, ranges):
                parts = [(allowed, _ANY_CLASS)]
                if scanner.guards[target] is not None:
                    parts = self._by_class(allowed)
                for part, previous in parts:
                    moves.append((part, _State(target, Context(previous, owed))))
        return moves

    def _by_class(self, ranges: chars.Ranges) -> list[tuple[chars.Ranges, int]]:
        parts = [_intersect(ranges, members) for members in self._classes]
        return [(part, number) for number, part in enumerate(parts) if part]


def _is_unhindered(scanner: Scanner, guard: Guard) -> bool:
    """Whether every first character of the terminal satisfies the guard for good."""
    firsts = (ranges for _, entry in scanner.entries for ranges, _ in scanner.moves[entry])
    return all(passing(guard, ranges) == ((ranges, ALWAYS),) for ranges in firsts)


def _as_scanned(scanner: Scanner) -> Tokens:
    """With no context to follow, the scanner's own states will do."""
    ends: dict[Context, list[int]] = {}
    for state, guard in enumerate(scanner.guards):
        if guard is not None:
            ends.setdefault(Context(_ANY_CLASS, guard), []).append(state)
    return Tokens(tuple(scanner.moves), ends)
