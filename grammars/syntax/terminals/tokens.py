"""A terminal's tokens in each context, and the contexts that they leave for the next one."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from castwell.grammars.automata import chars
from castwell.grammars.automata.expr import Automaton, Moves
from castwell.grammars.automata.numbering import Numbering, check_state_count
from castwell.grammars.syntax.terminals.guards import NO_GUARD, Guard, step_guard
from castwell.grammars.syntax.terminals.scanner import ANY_PREVIOUS, TEXT_START, Scanner

_intersect = lru_cache(maxsize=4096)(chars.intersect)  # `\w` has hundreds of ranges


class Context(NamedTuple):
    """All that the text before a token and the text from there on know of each other."""

    previous_class: int  # of the last character
    guard: Guard


_ANY_CLASS = 0  # stands in where the last character makes no difference
NO_CONTEXT = Context(_ANY_CLASS, NO_GUARD)


class _State(NamedTuple):
    scanner_state: int
    context: Context


class Tokens(NamedTuple):
    """A terminal's tokens in one context."""

    moves: tuple[Moves, ...]
    ends: dict[Context, list[int]]  # the accepting states, by the context that they leave

    def ending_in(self, contexts: Iterable[Context]) -> Automaton:
        accepting: set[int] = set()
        for context in contexts:
            accepting.update(self.ends[context])
        return Automaton(self.moves, frozenset(accepting))


class Lexicon:
    """The terminals of one grammar, which share their contexts."""

    def __init__(self, scanners: Iterable[Scanner]) -> None:
        self._classes = _previous_classes(scanners)
        self._simplified: dict[tuple[Context, frozenset[Scanner]], Context] = {}
        [(_, start_class)] = self._split_by_class(TEXT_START)
        self.first_context = Context(start_class, NO_GUARD)

    def simplify(self, context: Context, scanners: frozenset[Scanner]) -> Context:
        """Forget what makes no difference if the next character belongs to one of `scanners`."""
        if (context, scanners) not in self._simplified:
            previous_class, guard = context
            if not any(scanner.sees_previous for scanner in scanners):
                previous_class = _ANY_CLASS
            if all(_satisfies_at_once(scanner, guard) for scanner in scanners):
                guard = NO_GUARD
            self._simplified[context, scanners] = Context(previous_class, guard)
        return self._simplified[context, scanners]

    def tokens(self, scanner: Scanner, context: Context) -> Tokens:
        """Run the scanner and the context's guard side by side."""
        if context == NO_CONTEXT and len(self._classes) == 1:
            return _tokens_without_context(scanner)
        states = Numbering(_State(self._entry(scanner, context), context))
        moves = []
        ends: dict[Context, list[int]] = {}
        for number, state in enumerate(states):
            targets = self._moves(scanner, state)
            moves.append(tuple([(ranges, states.number(target)) for ranges, target in targets]))
            check_state_count(len(states) - len(scanner.moves))
            token_guard = scanner.guards[state.scanner_state]
            if token_guard is not None:
                previous_class, guard = state.context
                ends.setdefault(Context(previous_class, guard | token_guard), []).append(number)
        return Tokens(tuple(moves), ends)

    def _entry(self, scanner: Scanner, context: Context) -> int:
        sample = self._classes[context.previous_class][:1]  # the whole class has the same entry
        return next(entry for previous, entry in scanner.entries if _intersect(sample, previous))

    def _moves(self, scanner: Scanner, state: _State) -> list[tuple[chars.Ranges, _State]]:
        moves = []
        for ranges, target in scanner.moves[state.scanner_state]:
            # The class of a character matters only if it can be the token's last.
            can_end = scanner.guards[target] is not None
            for allowed, guard in step_guard(state.context.guard, ranges):
                parts = self._split_by_class(allowed) if can_end else [(allowed, _ANY_CLASS)]
                for part, class_id in parts:
                    moves.append((part, _State(target, Context(class_id, guard))))
        return moves

    def _split_by_class(self, ranges: chars.Ranges) -> list[tuple[chars.Ranges, int]]:
        parts = [_intersect(ranges, members) for members in self._classes]
        return [(part, class_id) for class_id, part in enumerate(parts) if part]


def _previous_classes(scanners: Iterable[Scanner]) -> list[chars.Ranges]:
    """Characters form one class unless some terminal's look-behind tells them apart."""
    partitions = []
    for scanner in scanners:
        partitions.append(tuple(previous for previous, _ in scanner.entries))
    classes = [ANY_PREVIOUS]
    for partition in dict.fromkeys(partitions):
        overlaps = [_intersect(members, part) for members in classes for part in partition]
        classes = [overlap for overlap in overlaps if overlap]
    return classes


def _satisfies_at_once(scanner: Scanner, guard: Guard) -> bool:
    """Whether every first character of the terminal satisfies the guard for good."""
    for _, entry in scanner.entries:
        for ranges, _ in scanner.moves[entry]:
            if step_guard(guard, ranges) != ((ranges, NO_GUARD),):
                return False
    return True


def _tokens_without_context(scanner: Scanner) -> Tokens:
    """With no context to follow, the scanner's own states will do."""
    ends: dict[Context, list[int]] = {}
    for state, guard in enumerate(scanner.guards):
        if guard is not None:
            ends.setdefault(Context(_ANY_CLASS, guard), []).append(state)
    return Tokens(tuple(scanner.moves), ends)
