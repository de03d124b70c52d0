"""The form of a GBNF or Lark grammar, and a parser that follows every reading of the text at once.

A *reading* is a state of the grammar's network and a call stack. Readings that enter one rule at
one offset share a frame, which lists every caller to return to, as in a GLL parser. So the work
stays polynomial, and left recursion, empty rules and ambiguity need no special care.
"""

import functools
from collections.abc import Iterable
from typing import cast

from castwell.grammars import limits
from castwell.grammars.automata import chars
from castwell.grammars.automata.expr import Grammar, Rules
from castwell.grammars.automata.network import RETURN, Network
from castwell.grammars.constraint import TooComplexError
from castwell.grammars.cursor import LONGEST_HINT, Cursor, Form, Hint

_UNKNOWN_COST = 1 << 62


class GrammarForm(Form):
    def __init__(self, grammar: Grammar) -> None:
        self._sketch = grammar.sketch
        self._network = Network(grammar.rules)

    def start(self) -> Cursor:
        return _expand(self._network, [(self._network.entry, None)], offset=0)

    def sketch(self) -> Rules:
        return self._sketch


class _Frame:
    """One rule, entered at one offset, with every way back from it."""

    __slots__ = ("cheapest_return", "cost", "returns")

    def __init__(self) -> None:
        self.returns: list[_Reading] = []
        self.cost = _UNKNOWN_COST  # the bytes of the shortest text after the rule ends
        self.cheapest_return: _Reading = _FINISHED


# A plain tuple, as each byte makes many. None is the bottom of the stack.
_Reading = tuple[int, _Frame | None]
_FINISHED: _Reading = (RETURN, None)


class _GrammarCursor(Cursor):
    __slots__ = ("_is_accepting", "_network", "_offset", "_partial", "_readings")

    def __init__(
        self,
        network: Network,
        readings: list[_Reading],
        is_accepting: bool,
        offset: int,
        partial: bytes = b"",
    ) -> None:
        self._network = network
        self._readings = readings  # each waits for a character
        self._is_accepting = is_accepting
        self._offset = offset
        self._partial = partial  # the bytes so far of an incomplete character

    def advance(self, data: bytes) -> Cursor | None:
        cursor = self
        for byte in data:
            following = cursor._step(byte)
            if following is None:
                return None
            cursor = following
        return cursor

    def _step(self, byte: int) -> _GrammarCursor | None:
        network = self._network
        partial = self._partial + bytes((byte,))
        decoded = chars.read_utf8(partial)
        if not isinstance(decoded, int):
            return self._narrowed(partial, decoded)
        readings = []
        for state, frame in self._readings:
            if chars.contains(network.characters[state], decoded):
                readings.append((network.targets[state][0], frame))
        if not readings:
            return None
        return _expand(network, readings, self._offset + 1)

    def _narrowed(self, partial: bytes, possible: chars.Ranges) -> _GrammarCursor | None:
        """Keep the readings that can take what an incomplete character may turn out to be."""
        readings = []
        for state, frame in self._readings:
            if chars.intersect(self._network.characters[state], possible):
                readings.append((state, frame))
        if not readings:
            return None
        return _GrammarCursor(self._network, readings, False, self._offset + 1, partial)

    def ending(self) -> bytes:
        if self._is_accepting:
            return b""
        network = self._network
        state, frame = min(self._readings, key=functools.partial(_cost, network))
        pieces = []
        if self._partial:
            pieces.append(self._rest_of_character(state))
            state = network.targets[state][0]
        pieces.append(network.cheapest_text(state))
        while frame and frame.cost:
            state, frame = frame.cheapest_return
            pieces.append(network.cheapest_text(state))
        return b"".join(pieces)

    def _rest_of_character(self, state: int) -> bytes:
        possible = cast(chars.Ranges, chars.read_utf8(self._partial))
        allowed = chars.intersect(self._network.characters[state], possible)
        character = chr(chars.plainest(allowed).code_point)
        return character.encode()[len(self._partial) :]

    @property
    def is_accepting(self) -> bool:
        return self._is_accepting

    @property
    def must_end(self) -> bool:
        return not self._readings

    @property
    def allows_many_tokens(self) -> bool:
        if self._partial:
            return False
        return any(state in self._network.free_text_states for state, _ in self._readings)

    @property
    def free_bytes(self) -> int:
        return self._offset

    def hint(self) -> Hint:
        is_forced = len(self._readings) == 1
        if self.allows_many_tokens:
            return Hint("ending", b"", is_forced)
        return Hint("ending", self.ending()[:LONGEST_HINT], is_forced)


def _expand(network: Network, pending: list[_Reading], offset: int) -> _GrammarCursor:
    """Enter and leave rules until every reading waits for a character. This empties `pending`."""
    seen: set[_Reading] = set()
    waiting: list[_Reading] = []
    frames: dict[int, _Frame] = {}  # of the rules entered at this offset, by their entry
    steps = 0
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
                frames[callee] = _Frame()
                pending.append((callee, frames[callee]))
            frames[callee].returns.append((after_call, frame))
            if network.costs[callee] == 0:  # the rule may have ended here already
                pending.append((after_call, frame))
        elif state == RETURN and frame:
            pending += frame.returns
        else:
            for target in network.targets[state]:
                pending.append((target, frame))
    _find_frame_costs(network, frames.values())
    return _GrammarCursor(network, waiting, _FINISHED in seen, offset)


def _find_frame_costs(network: Network, new_frames: Iterable[_Frame]) -> None:
    """New frames can return into one another, so repeat until no cost falls."""
    has_changed = True
    while has_changed:
        has_changed = False
        for frame in new_frames:
            for reading in frame.returns:
                cost = _cost(network, reading)
                if cost < frame.cost:
                    frame.cost = cost
                    frame.cheapest_return = reading
                    has_changed = True


def _cost(network: Network, reading: _Reading) -> int:
    """Return the bytes of the shortest text that finishes a reading."""
    state, frame = reading
    if frame is None:
        return network.costs[state]
    return network.costs[state] + frame.cost
