"""Readers for a fixed list of texts, and for the texts that a DFA accepts."""

from array import array
from bisect import bisect_left
from collections.abc import Iterable

from castwell.grammars import limits
from castwell.grammars.automata import chars
from castwell.grammars.automata.dfa import DEAD, Dfa
from castwell.grammars.constraint import TooComplexError
from castwell.grammars.forms.reader import Reader


class Literals(Reader):
    """The state is the bytes read so far."""

    start = b""
    spelled_out = True

    def __init__(self, texts: Iterable[bytes]) -> None:
        self.texts = sorted(set(texts))
        self._shortest = min(self.texts, key=len, default=None)

    def step(self, state: bytes, byte: int) -> bytes | None:
        state += bytes((byte,))
        index = bisect_left(self.texts, state)
        return state if index < len(self.texts) and self.texts[index].startswith(state) else None

    def ending(self, state: bytes) -> bytes | None:
        if not state:
            return self._shortest
        first, last = (
            bisect_left(self.texts, state),
            bisect_left(self.texts, state + b"\xff"),
        )  # no UTF-8 has 0xff
        return min(self.texts[first:last], key=len)[len(state) :]

    def is_accepting(self, state: bytes) -> bool:
        return self.texts[bisect_left(self.texts, state)] == state

    def must_end(self, state: bytes) -> bool:
        return self.texts[bisect_left(self.texts, state + b"\xff") - 1] == state


PatternState = tuple[
    int, int, bytes
]  # the DFA's state, characters read, and the bytes of an incomplete one


class Pattern(Reader):
    """Reads what a DFA accepts, within bounds on the number of characters."""

    start: PatternState = (0, 0, b"")

    def __init__(self, dfa: Dfa, least: int = 0, most: int | None = None) -> None:
        if least > limits.SHORTEST_TEXT_BYTES:
            raise TooComplexError(
                f"a minimum length of {least:,} is over {limits.SHORTEST_TEXT_BYTES:,}"
            )
        self.dfa, self.least, self.most = dfa, least, most
        self._fillers = [self.spell(chars.plainest(ranges)[1]) for ranges in dfa.classes]
        self._wide_classes = [
            kind for kind, ranges in enumerate(dfa.classes) if chars.is_wide(ranges)
        ]
        # Level k holds the states that can accept after exactly k more characters. The levels come to repeat.
        self._levels = [
            frozenset(state for state, distance in enumerate(dfa.distances) if distance == 0)
        ]
        self._cycle_start = 0
        self._last_filler = array("i", [DEAD]), array("i", [0]), b""
        if least:
            self._find_levels()

    def _find_levels(self) -> None:
        sources: list[set[int]] = [set() for _ in self.dfa.moves]
        for state, row in enumerate(self.dfa.moves):
            for target in set(row) - {DEAD}:
                sources[target].add(state)
        numbers = {self._levels[0]: 0}
        while len(self._levels) <= self.least + len(sources):
            level = frozenset[int]().union(*(sources[state] for state in self._levels[-1]))
            if level in numbers:
                self._cycle_start = numbers[level]
                return
            numbers[level] = len(self._levels)
            self._levels.append(level)

    def _level(self, length: int) -> frozenset[int]:
        if length >= len(self._levels):
            length = self._cycle_start + (length - self._cycle_start) % (
                len(self._levels) - self._cycle_start
            )
        return self._levels[length]

    def _needed(self, state: int, count: int) -> int | None:
        """Return the fewest further characters with which the text is accepted."""
        if state == DEAD:
            return None
        needed: int | None = self.dfa.distances[state]
        if (short := self.least - count) > self.dfa.distances[state]:
            needed = next(
                (
                    k
                    for k in range(short, short + len(self.dfa.moves) + 1)
                    if state in self._level(k)
                ),
                None,
            )
        return (
            needed if needed is None or self.most is None or count + needed <= self.most else None
        )

    def read(self, data: bytes) -> int | chars.Ranges:
        return chars.read_utf8(data)

    def spell(self, code_point: int, begun: bytes = b"") -> bytes:
        return chr(code_point).encode()

    def step(self, state: PatternState, byte: int) -> PatternState | None:
        position, count, begun = state
        begun += bytes((byte,))
        read = self.read(begun)
        if isinstance(read, int):
            position = self.dfa.move(position, read)
            return None if self._needed(position, count + 1) is None else (position, count + 1, b"")
        return (
            None
            if self._best_character(position, count, read) is None
            else (position, count, begun)
        )

    def _best_character(self, position: int, count: int, among: chars.Ranges) -> int | None:
        options = [
            (needed, *chars.plainest(possible))
            for ranges, target in zip(self.dfa.classes, self.dfa.moves[position], strict=False)
            if (needed := self._needed(target, count + 1)) is not None
            and (possible := chars.intersect(ranges, among))
        ]
        return min(options)[2] if options else None

    def ending(self, state: PatternState) -> bytes | None:
        position, count, begun = state
        if not self.dfa.moves:
            return None
        pieces = []
        if begun and not isinstance(among := self.read(begun), int):
            code_point = self._best_character(position, count, among) or 0
            pieces.append(self.spell(code_point, begun)[len(begun) :])
            position, count = self.dfa.move(position, code_point), count + 1
        if (needed := self._needed(position, count)) is None:
            return None
        return b"".join(pieces) + self._filler(position, needed)

    def _filler(self, position: int, length: int) -> bytes:
        """Return the plainest text of `length` characters that is accepted from `position`.

        Successive tokens ask for nearly the same one, so the last is kept, and joined as soon as it is met.
        """
        positions, sizes, text = self._last_filler  # by the number of characters left
        exact = length != self.dfa.distances[position]
        fresh = []
        while length and (length >= len(positions) or positions[length] != position):
            length -= 1
            kind, target = next(
                (kind, target)
                for kind, target in enumerate(self.dfa.moves[position])
                if target != DEAD
                and (
                    target in self._level(length) if exact else self.dfa.distances[target] == length
                )
            )
            fresh.append((position, self._fillers[kind]))
            position = target
        text = b"".join(filler for _, filler in fresh) + text[len(text) - sizes[length] :]
        if fresh:
            positions, sizes = positions[: length + 1], sizes[: length + 1]
            for earlier, filler in reversed(fresh):
                positions.append(earlier)
                sizes.append(sizes[-1] + len(filler))
            self._last_filler = positions, sizes, text
        return text

    def is_accepting(self, state: PatternState) -> bool:
        position, count, begun = state
        return not begun and count >= self.least and self.dfa.distances[position] == 0

    def must_end(self, state: PatternState) -> bool:
        return max(self.dfa.moves[state[0]]) == DEAD

    def allows_many_tokens(self, state: PatternState) -> bool:
        row = self.dfa.moves[state[0]]
        return not state[2] and any(row[kind] != DEAD for kind in self._wide_classes)
