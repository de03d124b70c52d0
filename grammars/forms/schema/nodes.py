"""The graph that a JSON cursor walks. A node, known by its number, is the set of variants that a value may take."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from castwell.grammars import limits
from castwell.grammars.forms.reader import Reader
from castwell.grammars.forms.schema.document import ANY, Terms, Validators


@dataclass(eq=False)
class Graph:
    validators: Validators
    live: list[list[Variant]] = field(
        default_factory=list
    )  # the variants for which a text is known
    shortest: list[bytes | None] = field(default_factory=list)


@dataclass(eq=False)
class _Variant:
    node: int
    checks: Terms = field(default=ANY, kw_only=True)
    shortest: bytes | None = field(default=None, kw_only=True)
    certain: bool = field(
        default=True, kw_only=True
    )  # that every text of it that is begun can be finished


@dataclass(eq=False)
class ScalarVariant(_Variant):
    reader: Reader


class Item(NamedTuple):
    """The nodes for one position of an array: as it counts toward `contains`, and as it does not."""

    plain: int
    counted: int | None = None


@dataclass(eq=False)
class ArrayVariant(_Variant):
    """Its progress is the number of items that counted toward `contains`."""

    items: list[Item]  # the last stands for all later positions
    least: int
    most: int | None
    unique: bool
    least_counted: int = 0
    most_counted: int | None = None
    spares: list[tuple[object, bytes]] = field(
        default_factory=list
    )  # distinct items with which to fill it

    def next_items(self, graph: Graph, counted: int, count: int) -> Iterator[tuple[int, int]]:
        """Yield each node that the next item may take, with the progress after it."""
        item = self.items[min(count, len(self.items) - 1)]
        options = [(item.plain, counted)]
        if item.counted is not None and self.most_counted is None:
            options.append((item.counted, min(counted + 1, self.least_counted)))
        elif item.counted is not None and counted < (self.most_counted or 0):
            options.append((item.counted, counted + 1))
        for node, progress in options:
            if graph.live[node] and (
                self.most is None or count + 1 + max(self.least_counted - progress, 0) <= self.most
            ):
                yield node, progress

    def may_close(self, counted: int, count: int) -> bool:
        return count >= self.least and counted >= self.least_counted

    def rest(self, graph: Graph, counted: int, count: int, seen: Container[object]) -> bytes | None:
        """Return the cheapest text after `count` items, each further one with a comma before it."""
        if max(self.least, self.least_counted) > limits.SHORTEST_TEXT_BYTES // 2:
            return None
        spares = (text for key, text in self.spares if key not in seen)
        pieces: list[bytes] = []
        size = 0
        while not self.may_close(counted, count):
            options = dict(self.next_items(graph, counted, count))
            if not options or size > limits.SHORTEST_TEXT_BYTES:
                return None
            node = (
                max(options, key=options.__getitem__)
                if counted < self.least_counted
                else next(iter(options))
            )
            repeating = count >= len(self.items) - 1
            if repeating and counted < self.least_counted and options[node] == counted:
                return None
            piece = b"," + (graph.shortest[node] or b"")
            if repeating and self.spares and node == self.items[-1].plain:
                piece = b"," + next(spares, piece[1:])
            elif repeating and counted >= self.least_counted and options[node] == counted:
                if len(piece) * (self.least - count) > limits.SHORTEST_TEXT_BYTES:
                    return None
                return b"".join(pieces) + piece * (self.least - count) + b"]"
            pieces.append(piece)
            counted, count, size = options[node], count + 1, size + len(piece)
        return b"".join(pieces) + b"]"


class Member(NamedTuple):
    key: Reader
    node: int
    spelled: bytes = b""  # the key with its quotes, if it is a named one


@dataclass(eq=False)
class ObjectVariant(_Variant):
    """Its progress is the index of the first named member still ahead. Other members come after the named ones."""

    named: list[Member]
    required: list[int]  # indexes into `named`, ascending
    others: list[Member]
    names: frozenset[str]  # keys that cannot be among the others
    least: int
    most: int | None
    spares: list[tuple[str, bytes, int]] = field(
        default_factory=list
    )  # distinct keys, spelled, with their nodes
    _rests: dict[int, bytes] = field(default_factory=dict)

    def next_members(self, graph: Graph, index: int, count: int) -> Iterator[tuple[Member, int]]:
        """Yield each member that may come next, with the progress after it."""
        owed = self.required[bisect_left(self.required, index) :]
        room = self.most is None or count + len(owed) < self.most
        for position in range(index, owed[0] + 1 if owed else len(self.named)):
            reachable = self.others or count + len(self.named) - position >= self.least
            if (
                graph.live[self.named[position].node]
                and reachable
                and (room or position in owed[:1])
            ):
                yield self.named[position], position + 1
        if room and not owed:
            yield from (
                (member, len(self.named)) for member in self.others if graph.live[member.node]
            )

    def may_close(self, index: int, count: int) -> bool:
        return count >= self.least and (not self.required or self.required[-1] < index)

    def rest(self, graph: Graph, index: int, count: int, seen: Container[object]) -> bytes | None:
        """Return the cheapest text after `count` members, each further one with a comma before it."""
        first_owed = bisect_left(self.required, index)
        missing = self.least - count - (len(self.required) - first_owed)
        if missing <= 0 and first_owed in self._rests:
            return self._rests[first_owed]
        chosen = self.required[first_owed:]
        if self.most is not None and count + len(chosen) > self.most:
            return None
        fillers = []
        if missing > 0:
            free = [
                at
                for at in range(index, len(self.named))
                if at not in chosen and graph.live[self.named[at].node]
            ]
            free.sort(
                key=lambda at: len(
                    self.named[at].spelled + (graph.shortest[self.named[at].node] or b"")
                )
            )
            chosen = sorted(chosen + free[:missing])
            spares = [
                (spelled, node)
                for key, spelled, node in self.spares
                if key not in seen and graph.live[node]
            ]
            fillers = spares[: max(missing - len(free), 0)]
            if len(free) + len(fillers) < missing:
                return None
        members = [(self.named[at].spelled, self.named[at].node) for at in chosen] + fillers
        values = [graph.shortest[node] for _, node in members]
        if (
            None in values
            or sum(len(value or b"") for value in values) > limits.SHORTEST_TEXT_BYTES
        ):
            return None
        text = (
            b"".join(
                b",%s:%s" % (key, value) for (key, _), value in zip(members, values, strict=True)
            )
            + b"}"
        )
        if missing <= 0 and len(text) < 1 << 12:
            self._rests[first_owed] = text
        return text

    def forget_rests(self) -> None:
        self._rests.clear()


Variant = ScalarVariant | ArrayVariant | ObjectVariant
ContainerVariant = ArrayVariant | ObjectVariant
