"""A grammar as an NFA in which a state may call a rule: a recursive transition network."""

import heapq

from castwell.grammars import limits
from castwell.grammars.automata import chars
from castwell.grammars.automata.expr import ROOT, Call, Chars, Rules
from castwell.grammars.automata.nfa import Nfa
from castwell.grammars.constraint import TooComplexError, UnsatisfiableError, never_ending_message

RETURN = 0  # the state in which every rule ends


class Network:
    """A state takes one of its `characters`, calls a rule, or leads freely to all its targets.

    Its cost is the fewest bytes from it to the end of its rule. A state that can never get there
    has no cost.
    """

    def __init__(self, rules: Rules) -> None:
        nfa = Nfa()
        nfa.add_state(None)  # RETURN
        entries = {name: nfa.add(body, RETURN) for name, body in rules.items()}
        self.entries = entries  # of the rules, by name
        self.entry = entries[ROOT]
        self.targets = nfa.targets
        self.callees: dict[int, int] = {}  # the entry of the rule that a state calls
        self.characters: dict[int, chars.Ranges] = {}
        for state, label in enumerate(nfa.labels):
            if isinstance(label, Chars):
                self.characters[state] = label.ranges
            elif isinstance(label, Call):
                self.callees[state] = entries[label.rule]

        self.free_text_states: set[int] = set()
        self._fillers: dict[int, bytes] = {}  # the plainest character that a state takes
        self._describe_characters()

        self.costs: dict[int, int] = {}
        self._cheapest_targets: dict[int, int] = {}
        self._find_costs()
        self._check_shortest_text(entries)

    def cheapest_text(self, state: int) -> bytes:
        """Return the shortest text from `state` to the end of its rule."""
        pieces = []
        pending = [state]
        while pending:
            state = pending.pop()
            if self.costs[state]:
                pending.append(self._cheapest_targets[state])
                if state in self.callees:
                    pending.append(self.callees[state])
                pieces.append(self._fillers.get(state, b""))
        return b"".join(pieces)

    def _describe_characters(self) -> None:
        states_by_set: dict[chars.Ranges, list[int]] = {}
        for state, ranges in self.characters.items():
            if ranges:
                states_by_set.setdefault(ranges, []).append(state)
        for ranges, states in states_by_set.items():
            filler = chr(chars.plainest(ranges).code_point).encode()
            self._fillers.update(dict.fromkeys(states, filler))
            if chars.has_most_letters(ranges):
                self.free_text_states.update(states)

    def _find_costs(self) -> None:
        """Dijkstra's algorithm, backwards from RETURN. A call waits for both of its parts."""
        costs = self.costs
        dependents = self._dependents()
        heap = [(0, RETURN, RETURN)]
        while heap:
            cost, state, cheapest_target = heapq.heappop(heap)
            if state in costs:
                continue
            costs[state] = cost
            self._cheapest_targets[state] = cheapest_target
            for source in dependents[state]:
                if source in self.callees:
                    callee = self.callees[source]
                    [after_call] = self.targets[source]
                    if callee in costs and after_call in costs:
                        call_cost = costs[callee] + costs[after_call]
                        heapq.heappush(heap, (call_cost, source, after_call))
                elif source in self._fillers:
                    heapq.heappush(heap, (cost + len(self._fillers[source]), source, state))
                elif source not in self.characters:  # an empty set of them leads nowhere
                    heapq.heappush(heap, (cost, source, state))

    def _dependents(self) -> list[list[int]]:
        """Return, for each state, those whose cost may follow from its own."""
        dependents: list[list[int]] = [[] for _ in self.targets]
        for state, targets in enumerate(self.targets):
            for target in targets:
                dependents[target].append(state)
        for state, callee in self.callees.items():
            dependents[callee].append(state)
        return dependents

    def _check_shortest_text(self, entries: dict[str, int]) -> None:
        if self.entry not in self.costs:
            endless = [name for name, entry in entries.items() if entry not in self.costs]
            raise UnsatisfiableError(never_ending_message(endless))
        if self.costs[self.entry] > limits.SHORTEST_TEXT_BYTES:
            raise TooComplexError(
                f"the grammar's shortest text is over {limits.SHORTEST_TEXT_BYTES:,} bytes"
            )
