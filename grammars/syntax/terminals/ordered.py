"""An NFA whose paths, taken depth first, come in the order in which `re` tries them."""

from castwell.grammars.automata.expr import Chars, Repeat
from castwell.grammars.automata.nfa import Nfa
from castwell.grammars.syntax.terminals.widths import widths


class OrderedNfa(Nfa):
    def _add_optional_rounds(self, repeat: Repeat, then: int) -> int:
        may_be_empty = not widths(repeat.body).least

        def choices(again: int) -> list[int]:
            more = self.add(repeat.body, again)
            if may_be_empty:  # `re` leaves a loop after a round that took no character
                more = self._diverted_while_empty(more, again, then)
            return [then, more] if repeat.lazy else [more, then]

        if repeat.most is None:
            loop = self.state(None)
            self.targets[loop] = choices(loop)
            return loop
        entry = then
        for _ in range(repeat.most - repeat.least):
            entry = self.state(None, *choices(entry))
        return entry

    def _diverted_while_empty(self, entry: int, old_end: int, new_end: int) -> int:
        """Return a copy of `entry` whose paths end at `new_end` if they take no character."""
        copies = {old_end: new_end}
        pending = []

        def copy(state: int) -> int:
            if state not in copies and not isinstance(self.labels[state], Chars):
                copies[state] = self.state(self.labels[state])
                pending.append(state)
            return copies.get(state, state)

        diverted = copy(entry)
        while pending:
            original = pending.pop()
            self.targets[copies[original]] = [copy(target) for target in self.targets[original]]
        return diverted
