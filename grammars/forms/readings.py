"""A parser that follows every reading of a grammar's text at once.

A *reading* is a state of the grammar's network and a call stack. Readings that enter one rule at
one offset share a frame, which lists every caller to return to, as in a GLL parser. So the work
stays polynomial, and left recursion, empty rules and ambiguity need no special care.

A reading that calls a JSON Schema becomes an *open value*: a cursor of the schema's own form, with
the frame to return to wherever that cursor accepts.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from castwell.grammars import limits
from castwell.grammars.automata.network import RETURN, Network
from castwell.grammars.constraint import TooComplexError
from castwell.grammars.cursor import Cursor, Form

_UNKNOWN_COST = 1 << 62


class Frame:
    """One rule, entered at one offset, with every way back from it."""

    __slots__ = ("cheapest_return", "cost", "returns")

    def __init__(self) -> None:
        self.returns: list[Reading] = []
        self.cost = _UNKNOWN_COST  # the bytes of the shortest text after the rule ends
        self.cheapest_return: Reading = _FINISHED


# A plain tuple, as each byte makes many. None is the bottom of the stack.
Reading = tuple[int, Frame | None]
_FINISHED: Reading = (RETURN, None)


class OpenValue(NamedTuple):
    cursor: Cursor
    entry: int  # of the rule that stands for the schema
    start: int  # the offset at which the value begins
    frame: Frame | None


class Frontier(NamedTuple):
    """All the ways to read the text so far."""

    readings: list[Reading]  # each waits for a character
    values: list[OpenValue]
    is_accepting: bool


@dataclass(frozen=True)
class Parser:
    network: Network
    forms: dict[int, Form]  # of the schemas, by the entry of the rule that stands for each
    lazy_end: int | None  # the state after a lazy terminal, if the grammar has one
    whole_text: bytes | None = None  # if it is given, a value closes only if its validator agrees

    def expand(self, pending: list[Reading], values: list[OpenValue], offset: int) -> Frontier:
        """Enter and leave rules until every reading waits for text. This changes both lists."""
        network = self.network
        seen: set[Reading] = set()
        waiting: list[Reading] = []
        after_lazy: list[Reading] = []
        frames: dict[int, Frame] = {}  # of the rules entered at this offset, by their entry
        steps = len(values)
        while pending:
            steps += 1
            if steps > limits.PARSER_STEPS_PER_CHARACTER:
                raise TooComplexError(
                    f"the grammar is too ambiguous: it has too many readings at byte {offset}"
                )
            reading = pending.pop()
            state, frame = reading
            if reading in seen or state not in network.costs:
                continue
            seen.add(reading)
            if state in network.characters:
                waiting.append(reading)
            elif state in network.callees:
                callee = network.callees[state]
                [after_call] = network.targets[state]
                if after_call == RETURN:
                    # A tail call needs no frame, which keeps right recursion linear.
                    pending.append((callee, frame))
                    continue
                if callee not in frames:
                    frames[callee] = Frame()
                    pending.append((callee, frames[callee]))
                frames[callee].returns.append((after_call, frame))
                if network.costs[callee] == 0:  # the rule may have ended here already
                    pending.append((after_call, frame))
            elif state == RETURN and frame:
                pending += frame.returns
            elif state in self.forms:
                values.append(OpenValue(self.forms[state].start(), state, offset, frame))
            elif state == self.lazy_end:
                after_lazy.append((RETURN, frame))
            else:
                for target in network.targets[state]:
                    pending.append((target, frame))
        if after_lazy:
            return self.expand(after_lazy, [], offset)
        self._find_frame_costs(frames.values())
        return Frontier(waiting, values, _FINISHED in seen)

    def step_values(
        self, values: list[OpenValue], data: bytes, end: int
    ) -> tuple[list[OpenValue], list[Reading]]:
        """Give each one byte. Return those that may go on, and readings for those that may end."""
        going_on = []
        returning: list[Reading] = []
        for cursor, entry, start, frame in values:
            following = cursor.advance(data)
            if following is None:
                continue
            if following.is_accepting and self._is_valid(entry, start, end):
                returning.append((RETURN, frame))
            if not following.must_end:
                going_on.append(OpenValue(following, entry, start, frame))
        return going_on, returning

    def _is_valid(self, entry: int, start: int, end: int) -> bool:
        if self.whole_text is None:
            return True
        return self.forms[entry].fault(self.whole_text[start:end].decode()) is None

    def cost(self, reading: Reading) -> int:
        """Return the bytes of the shortest text that finishes a reading."""
        state, frame = reading
        if frame is None:
            return self.network.costs[state]
        return self.network.costs[state] + frame.cost

    def cheapest_text(self, reading: Reading) -> bytes:
        state, frame = reading
        pieces = [self.network.cheapest_text(state)]
        while frame and frame.cost:
            state, frame = frame.cheapest_return
            pieces.append(self.network.cheapest_text(state))
        return b"".join(pieces)

    def _find_frame_costs(self, new_frames: Iterable[Frame]) -> None:
        """New frames can return into one another, so repeat until no cost falls."""
        has_changed = True
        while has_changed:
            has_changed = False
            for frame in new_frames:
                for reading in frame.returns:
                    cost = self.cost(reading)
                    if cost < frame.cost:
                        frame.cost = cost
                        frame.cheapest_return = reading
                        has_changed = True
