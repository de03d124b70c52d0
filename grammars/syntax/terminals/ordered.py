"""An NFA whose paths, taken depth first, come in the order in which `re` tries them."""

from castwell.grammars.automata.expr import Chars, Repeat
from castwell.grammars.automata.nfa import Nfa
from castwell.grammars.syntax.terminals.widths import widths


class OrderedNfa(Nfa):
    """Alternatives are in order already, so only repetitions differ."""

    def _add_optional_rounds(self, repeat: Repeat, end: int) -> int:
        can_be_empty = widths(repeat.body).min_width == 0

        def add_round(next_round: int) -> list[int]:
            """Return the choice between one more round and leaving, in the order it is tried."""
            another_round = self.add(repeat.body, next_round)
            if can_be_empty:  # `re` leaves a loop after a round that took no character
                another_round = self._divert_empty_paths(another_round, next_round, end)
            if repeat.is_lazy:
                return [end, another_round]
            return [another_round, end]

        if repeat.max_count is None:
            loop = self.add_state(None)
            self.targets[loop] = add_round(loop)
            return loop
        entry = end
        for _ in range(repeat.max_count - repeat.min_count):
            entry = self.add_state(None, *add_round(entry))
        return entry

    def _divert_empty_paths(self, entry: int, old_end: int, new_end: int) -> int:
        """Return a copy of `entry` whose paths end at `new_end` if they take no character.

        Only the states before a path's first character are copied. There it joins the original.
        """
        copies = {old_end: new_end}
        pending = []

        def copy(state: int) -> int:
            if state not in copies and not isinstance(self.labels[state], Chars):
                copies[state] = self.add_state(self.labels[state])
                pending.append(state)
            return copies.get(state, state)

        diverted = copy(entry)
        while pending:
            original = pending.pop()
            self.targets[copies[original]] = [copy(target) for target in self.targets[original]]
        return diverted
