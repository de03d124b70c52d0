"""The form of a GBNF or Lark grammar, and a parser that follows every reading of the text at once.

Readings share their call stacks, so left recursion, empty rules and ambiguity all work.
"""

from __future__ import annotations

import heapq
from bisect import bisect_right
from collections.abc import Iterable

from castwell.grammars import limits
from castwell.grammars.automata import chars
from castwell.grammars.automata.expr import ROOT, Call, Chars, Grammar, Rules
from castwell.grammars.automata.nfa import Nfa
from castwell.grammars.constraint import TooComplexError, UnsatisfiableError, never_ending
from castwell.grammars.cursor import LONGEST_HINT, Cursor, Form, Hint

_RETURN = 0  # the state in which every rule ends


class GrammarForm(Form):
    def __init__(self, grammar: Grammar) -> None:
        self._sketch = grammar.sketch
        nfa = Nfa()
        nfa.state(None)
        entries = {name: nfa.add(body, _RETURN) for name, body in grammar.rules.items()}
        self.entry = entries[ROOT]
        self.targets = nfa.targets
        self.callees = {
            state: entries[call.rule]
            for state, call in enumerate(nfa.labels)
            if isinstance(call, Call)
        }
        self.sets = {
            state: label.ranges
            for state, label in enumerate(nfa.labels)
            if isinstance(label, Chars)
        }
        distinct = set(self.sets.values()) - {()}
        fillers = {ranges: chr(chars.plainest(ranges)[1]).encode() for ranges in distinct}
        wide = set(filter(chars.is_wide, distinct))
        self._fillers = {state: fillers[ranges] for state, ranges in self.sets.items() if ranges}
        self.wide_states = {state for state, ranges in self.sets.items() if ranges in wide}
        self._find_costs()
        if self.entry not in self.costs:
            endless = [name for name, entry in entries.items() if entry not in self.costs]
            raise UnsatisfiableError(never_ending(endless))
        if self.costs[self.entry] > limits.SHORTEST_TEXT_BYTES:
            raise TooComplexError(
                f"the grammar's shortest text is over {limits.SHORTEST_TEXT_BYTES:,} bytes"
            )

    def _find_costs(self) -> None:
        """Find the fewest bytes from each state to the end of its rule. States that cannot get there have no cost."""
        waiting: list[list[int]] = [[] for _ in self.targets]
        for state, targets in enumerate(self.targets):
            for needed in [*targets, self.callees[state]] if state in self.callees else targets:
                waiting[needed].append(state)
        self.costs: dict[int, int] = {}
        self._cheapest_target: dict[int, int] = {}
        heap = [(0, _RETURN, _RETURN)]
        while heap:
            cost, state, via = heapq.heappop(heap)
            if state in self.costs:
                continue
            self.costs[state], self._cheapest_target[state] = cost, via
            for source in waiting[state]:
                if source in self.callees:
                    callee, then = self.callees[source], self.targets[source][0]
                    if callee in self.costs and then in self.costs:
                        heapq.heappush(heap, (self.costs[callee] + self.costs[then], source, then))
                elif source in self._fillers or source not in self.sets:
                    heapq.heappush(
                        heap, (cost + len(self._fillers.get(source, b"")), source, state)
                    )

    def cheapest(self, state: int) -> bytes:
        """Return the shortest text from `state` to the end of its rule."""
        pieces = []
        pending = [state]
        while pending:
            if self.costs[state := pending.pop()]:
                pending.append(self._cheapest_target[state])
                if state in self.callees:
                    pending.append(self.callees[state])
                pieces.append(self._fillers.get(state, b""))
        return b"".join(pieces)

    def start(self) -> Cursor:
        return _GrammarCursor.expanding(self, [(self.entry, None)], 0)

    def sketch(self) -> Rules:
        return self._sketch


class _Frame:
    """One rule, entered at one position, with every way back from it. None stands for the bottom of the stack."""

    __slots__ = ("cheapest_return", "cost", "returns")

    def __init__(self) -> None:
        self.returns: list[_Item] = []
        self.cost = 1 << 62  # of the shortest text after the rule ends
        self.cheapest_return: _Item = (_RETURN, None)


_Item = tuple[int, _Frame | None]


class _GrammarCursor(Cursor):
    __slots__ = ("_begun", "_complete", "_form", "_items", "_offset")

    def __init__(
        self, form: GrammarForm, items: list[_Item], complete: bool, offset: int, begun: bytes = b""
    ) -> None:
        self._form, self._items, self._complete, self._offset, self._begun = (
            form,
            items,
            complete,
            offset,
            begun,
        )

    @classmethod
    def expanding(cls, form: GrammarForm, pending: list[_Item], offset: int) -> _GrammarCursor:
        """Enter and leave rules until every reading waits for a character."""
        seen: set[_Item] = set()
        waiting: list[_Item] = []
        frames: dict[int, _Frame] = {}
        steps = 0
        while pending:
            if (steps := steps + 1) > limits.PARSER_STEPS_PER_CHARACTER:
                raise TooComplexError(
                    f"the grammar is too ambiguous: it has too many readings at byte {offset}"
                )
            state, frame = item = pending.pop()
            if item in seen or state not in form.costs:
                continue
            seen.add(item)
            if state in form.sets:
                waiting.append(item)
            elif state in form.callees:
                callee, then = form.callees[state], form.targets[state][0]
                if (
                    then == _RETURN
                ):  # a tail call needs no frame, which keeps right recursion linear
                    pending.append((callee, frame))
                    continue
                if callee not in frames:
                    frames[callee] = _Frame()
                    pending.append((callee, frames[callee]))
                frames[callee].returns.append((then, frame))
                if form.costs[callee] == 0:  # the rule may have ended here already
                    pending.append((then, frame))
            elif state == _RETURN and frame:
                pending += frame.returns
            else:
                pending += [(target, frame) for target in form.targets[state]]
        cursor = cls(form, waiting, (_RETURN, None) in seen, offset)
        cursor._price(frames.values())
        return cursor

    def _cost(self, item: _Item) -> int:
        return self._form.costs[item[0]] + (item[1].cost if item[1] else 0)

    def _price(self, frames: Iterable[_Frame]) -> None:
        """New frames can return into one another, so repeat until no cost falls."""
        changed = True
        while changed:
            changed = False
            for frame in frames:
                for item in frame.returns:
                    if (cost := self._cost(item)) < frame.cost:
                        frame.cost, frame.cheapest_return, changed = cost, item, True

    def advance(self, data: bytes) -> Cursor | None:
        cursor, form = self, self._form
        for byte in data:
            begun, offset = cursor._begun + bytes((byte,)), cursor._offset + 1
            read = chars.read_utf8(begun)
            if isinstance(read, int):
                items = [
                    (form.targets[at][0], frame)
                    for at, frame in cursor._items
                    if _has(form.sets[at], read)
                ]
                cursor = _GrammarCursor.expanding(form, items.copy(), offset)
            else:
                items = [
                    item for item in cursor._items if chars.intersect(form.sets[item[0]], read)
                ]
                cursor = _GrammarCursor(form, items, False, offset, begun)
            if not items:
                return None
        return cursor

    def ending(self) -> bytes:
        if self._complete:
            return b""
        state, frame = min(self._items, key=self._cost)
        pieces = []
        if self._begun and not isinstance(among := chars.read_utf8(self._begun), int):
            _, code_point = chars.plainest(chars.intersect(self._form.sets[state], among))
            pieces.append(chr(code_point).encode()[len(self._begun) :])
            state = self._form.targets[state][0]
        pieces.append(self._form.cheapest(state))
        while frame and frame.cost:
            state, frame = frame.cheapest_return
            pieces.append(self._form.cheapest(state))
        return b"".join(pieces)

    @property
    def is_accepting(self) -> bool:
        return self._complete

    @property
    def must_end(self) -> bool:
        return not self._items

    @property
    def allows_many_tokens(self) -> bool:
        return not self._begun and any(state in self._form.wide_states for state, _ in self._items)

    @property
    def free_bytes(self) -> int:
        return self._offset

    def hint(self) -> Hint:
        text = b"" if self.allows_many_tokens else self.ending()[:LONGEST_HINT]
        return Hint("ending", text, is_forced=len(self._items) == 1)


def _has(ranges: chars.Ranges, code_point: int) -> bool:
    index = bisect_right(ranges, (code_point, chars.LAST))
    return index > 0 and code_point <= ranges[index - 1][1]
