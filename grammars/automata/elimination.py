"""Writes an automaton as a regular expression, since no engine reads states."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from castwell.grammars.automata import chars
from castwell.grammars.automata.expr import (
    ANY_TEXT,
    EMPTY,
    Alt,
    Automaton,
    Chars,
    Expr,
    Repeat,
    Seq,
    map_parts,
)

Edges = list[tuple[Expr, int]]  # from one state: what is read, and the state that it leads to

_MAX_PARTS = 4_000
_MAX_DEPTH = 100
_BEFORE_START = -1
_AFTER_END = -2


def without_automata(expr: Expr) -> Expr:
    """Return an expression for the same texts, or for more where that would be too large."""
    if not isinstance(expr, Automaton):
        return map_parts(expr, without_automata)
    graph: list[Edges] = []
    used: set[chars.Range] = set()
    for moves in expr.moves:
        graph.append([(Chars(ranges), target) for ranges, target in moves])
        used.update(*(ranges for ranges, _ in moves))
    return as_regex(graph, expr.accepting, otherwise=Repeat(Chars(chars.union(used))))


def as_regex(
    graph: Sequence[Edges], accepting: Collection[int], otherwise: Expr = ANY_TEXT
) -> Expr:
    """Return the paths from state 0 to an accepting one, or `otherwise` if that is too large."""
    if sum(map(len, graph)) > _MAX_PARTS:
        return otherwise
    paths = _Paths()
    paths.add(_BEFORE_START, _Label(EMPTY), 0)
    for state, edges in enumerate(graph):
        for expr, target in edges:
            paths.add(state, _Label(expr), target)
    for state in accepting:
        paths.add(state, _Label(EMPTY), _AFTER_END)

    # States are numbered outwards from the start. The furthest have the fewest ways into them.
    for state in reversed(range(len(graph))):
        paths.eliminate(state)
        if paths.are_too_large:
            return otherwise
    return paths.labels[_BEFORE_START].get(_AFTER_END, _Label(Alt(()))).expr


class _Label(NamedTuple):
    expr: Expr
    part_count: int = 1
    depth: int = 1


def _joined(kind: type[Seq | Alt], *labels: _Label) -> _Label:
    exprs, part_counts, depths = zip(*labels, strict=True)
    return _Label(kind(exprs), sum(part_counts) + 1, max(depths) + 1)


class _Paths:
    """A graph with at most one edge from a state to another, labelled with an expression."""

    def __init__(self) -> None:
        self.labels: defaultdict[int, dict[int, _Label]] = defaultdict(dict)
        self._sources: defaultdict[int, set[int]] = defaultdict(set)
        self.are_too_large = False

    def add(self, source: int, label: _Label, target: int) -> None:
        if target in self.labels[source]:
            label = _joined(Alt, self.labels[source][target], label)
        self.labels[source][target] = label
        self._sources[target].add(source)
        if label.part_count > _MAX_PARTS or label.depth > _MAX_DEPTH:
            self.are_too_large = True

    def eliminate(self, state: int) -> None:
        """Replace every path through a state with one edge."""
        exits = self.labels.pop(state, {})
        loop = exits.pop(state, None)
        rounds = []
        if loop:
            rounds.append(_Label(Repeat(loop.expr), loop.part_count + 1, loop.depth + 1))
        for target in exits:
            self._sources[target].remove(state)
        for source in sorted(self._sources[state] - {state}):
            entry = self.labels[source].pop(state)
            for target, label in exits.items():
                self.add(source, _joined(Seq, entry, *rounds, label), target)
