"""Text that is free until it has one of some words."""

from collections.abc import Collection, Mapping
from functools import cache

from castwell.grammars.automata import chars
from castwell.grammars.automata.elimination import Edges
from castwell.grammars.automata.expr import Automaton, Chars, Expr, alt, seq
from castwell.grammars.automata.numbering import Numbering, check_state_count


def free_text(excluded: Collection[str], triggered: Mapping[str, Expr], loops: bool) -> list[Edges]:
    """Return a graph that starts in state 0, and may end in any state.

    The text has no excluded word. A trigger is followed by what it triggers, and then by more
    free text if that `loops`.
    """
    words = _Words([*excluded, *triggered])
    finished = len(words.children)  # a node past the trie's, from which nothing follows
    after_trigger = 0 if loops else finished
    states = Numbering(0)
    graph = []
    for node in states:
        edges: Edges = []
        graph.append(edges)
        if node == finished:
            continue
        for ranges, target in words.moves(node):
            sequels = [triggered[word] for word in words.found[target] if word in triggered]
            if sequels:
                edges.append((seq(Chars(ranges), alt(*sequels)), states.number(after_trigger)))
            elif not words.found[target]:
                edges.append((Chars(ranges), states.number(target)))
    return graph


def text_without(excluded: Collection[str], max_length: int | None) -> Automaton:
    words = _Words(list(excluded))
    moves_by_node = cache(words.moves)
    step = 0 if max_length is None else 1
    states = Numbering((0, 0))  # a node, and the length so far if that is limited
    moves = []
    for node, length in states:
        allowed = []
        for ranges, target in moves_by_node(node):
            if not words.found[target] and length != max_length:
                allowed.append((ranges, states.number((target, length + step))))
        moves.append(tuple(allowed))
        check_state_count(len(states))
    return Automaton(tuple(moves), frozenset(range(len(moves))))


class _Words:
    """Aho and Corasick's automaton. A node is the longest end of the text that begins a word."""

    def __init__(self, words: list[str]) -> None:
        self.children: list[dict[str, int]] = [{}]
        self.found: list[list[str]] = [[]]  # the words that the text ends with
        for word in dict.fromkeys(words):
            self._add(word)
        self._targets: dict[int, dict[str, int]] = {0: self.children[0]}

        # Breadth first, each node with the next longest end of its text that is a node too.
        pending = [(child, 0) for child in self.children[0].values()]
        for node, shorter in pending:
            self.found[node] += self.found[shorter]
            self._targets[node] = self._targets[shorter] | self.children[node]
            for character, child in self.children[node].items():
                pending.append((child, self._targets[shorter].get(character, 0)))

    def _add(self, word: str) -> None:
        node = 0
        for character in word:
            if character not in self.children[node]:
                self.children[node][character] = len(self.children)
                self.children.append({})
                self.found.append([])
                check_state_count(len(self.children))
            node = self.children[node][character]
        self.found[node].append(word)

    def moves(self, node: int) -> list[tuple[chars.Ranges, int]]:
        targets = self._targets[node]
        moves = [(chars.of(character), target) for character, target in targets.items()]
        return [(chars.invert(chars.of(targets)), 0), *moves]
