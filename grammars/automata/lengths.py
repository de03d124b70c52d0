"""Which lengths of text lead from each state of a DFA to an accepting one."""

from castwell.grammars.automata.dfa import Dfa, sources_by_state


class ExactLengths:
    """Needed under a minimum length, where the shortest way to finish may be too short.

    Layer `k` holds the states that can accept after exactly `k` more characters. Each layer follows
    from the one before, so once a layer comes up again they cycle, and no more are stored.
    """

    def __init__(self, dfa: Dfa, min_length: int) -> None:
        accepting = [state for state, distance in enumerate(dfa.distances) if distance == 0]
        self._layers = [frozenset(accepting)]
        self._cycle_start = 0
        # A text that overshoots by more than this has a loop that could be cut out.
        self._max_overshoot = len(dfa.moves)
        if min_length:
            self._add_layers(dfa, max_length=min_length + self._max_overshoot)

    def _add_layers(self, dfa: Dfa, max_length: int) -> None:
        sources = sources_by_state(dfa.moves)
        layer = self._layers[0]
        lengths = {layer: 0}
        for length in range(1, max_length + 1):
            layer = frozenset[int]().union(*(sources[state] for state in layer))
            if layer in lengths:
                self._cycle_start = lengths[layer]
                return
            lengths[layer] = length
            self._layers.append(layer)

    def states(self, length: int) -> frozenset[int]:
        """Return the states that can accept after exactly `length` more characters."""
        if length >= len(self._layers):
            period = len(self._layers) - self._cycle_start
            length = self._cycle_start + (length - self._cycle_start) % period
        return self._layers[length]

    def shortest(self, state: int, min_length: int) -> int | None:
        """Return the first length, from `min_length` up, after which `state` can accept."""
        for length in range(min_length, min_length + self._max_overshoot + 1):
            if state in self.states(length):
                return length
        return None
