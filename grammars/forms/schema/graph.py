"""The graph that a JSON cursor walks.

A *node* stands for a value somewhere in the text, and is known by its number. Its *variants* are
the forms that the value may take: one for each alternative of its schema, compiled for reading.
The variant of an array or an object points to the nodes of the values inside it.

Such a variant holds no state. Its methods get the `count` of values so far and a `progress`, a
number that sums up all else that matters about them.
"""

from collections.abc import Container, Iterator
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal, NamedTuple

from castwell.grammars import limits
from castwell.grammars.cursor import NOTHING_EXPECTED, Expected
from castwell.grammars.forms.reader import Reader
from castwell.grammars.forms.schema.terms import ANY, Terms
from castwell.grammars.forms.schema.validators import Validators

ROOT_NODE = 0
_MIN_ITEM_BYTES = len(b",0")
_MAX_CACHED_ENDING_BYTES = 4096

Mark = Literal["free", "format", "optional"]  # see marks.py


class Node(NamedTuple):
    live: list[Variant]  # the variants for which a text is known
    shortest: bytes | None  # the shortest of those texts
    expected: Expected = NOTHING_EXPECTED
    marks: frozenset[Mark] = frozenset()


class Graph(dict[int, Node]):
    """The nodes by their numbers. A subclass may build one when it is asked for."""

    def __init__(self, validators: Validators) -> None:
        self.validators = validators

    @property
    def grown_bytes(self) -> int:
        return 0


@dataclass(eq=False)
class _Variant:
    node: int
    _: KW_ONLY
    checks: Terms = ANY
    constants: tuple[bytes, ...] = ()  # that the checks mention, for a search to try
    shortest: bytes | None = None
    is_certain: bool = True  # whether every text of it that is begun can be finished


@dataclass(eq=False)
class ScalarVariant(_Variant):
    reader: Reader


class Item(NamedTuple):
    """The nodes for one index of an array."""

    plain: int  # the item, if it does not count toward `contains`
    matching: int | None = None  # the item, if it does

    def nodes(self) -> list[int]:
        return [node for node in self if node is not None]


@dataclass(eq=False)
class ArrayVariant(_Variant):
    """Its progress is the number of items that counted toward `contains`."""

    items: list[Item]  # the last stands for all later indexes
    min_size: int
    max_size: int | None
    is_unique: bool
    min_contains: int = 0
    max_contains: int | None = None
    # Distinct items with which to reach `min_size`: the identity and the text of each.
    spares: list[tuple[object, bytes]] = field(default_factory=list)

    def inner_nodes(self) -> list[int]:
        return [node for item in self.items for node in item.nodes()]

    def needed_nodes(self) -> list[int]:
        """Return those that the shortest text may have."""
        if self.min_size or self.min_contains:
            return self.inner_nodes()
        return []

    def next_items(self, graph: Graph, progress: int, count: int) -> list[tuple[int, int]]:
        """Return each node that the next item may take, with the progress after it."""
        plain, matching = self.items[min(count, len(self.items) - 1)]
        choices = [(plain, progress)]
        if matching is not None:
            if self.max_contains is None:  # matches past the minimum make no difference
                choices.append((matching, min(progress + 1, self.min_contains)))
            elif progress < self.max_contains:
                choices.append((matching, progress + 1))
        possible = []
        for node, matches in choices:
            owed = max(self.min_contains - matches, 0)
            if graph[node].live and (self.max_size is None or count + 1 + owed <= self.max_size):
                possible.append((node, matches))
        return possible

    def can_close(self, progress: int, count: int) -> bool:
        return count >= self.min_size and progress >= self.min_contains

    def ending(
        self, graph: Graph, progress: int, count: int, seen: Container[object]
    ) -> bytes | None:
        """Return the cheapest text after `count` items, each further one with a comma before it."""
        if max(self.min_size, self.min_contains) * _MIN_ITEM_BYTES > limits.SHORTEST_TEXT_BYTES:
            return None
        spares = (spare for key, spare in self.spares if key not in seen)
        text = bytearray()
        while not self.can_close(progress, count):
            progress_by_node = dict(self.next_items(graph, progress, count))
            if not progress_by_node or len(text) > limits.SHORTEST_TEXT_BYTES:
                return None
            needs_match = progress < self.min_contains
            node = next(iter(progress_by_node))
            if needs_match:
                node = max(progress_by_node, key=progress_by_node.__getitem__)
            is_past_prefix = count >= len(self.items) - 1
            is_repeating = is_past_prefix and progress_by_node[node] == progress
            if is_repeating and needs_match:  # no later item will match either
                return None

            item = graph[node].shortest or b""
            if is_past_prefix and self.spares and node == self.items[-1].plain:
                item = next(spares, item)
            elif is_repeating:  # all the items that are missing can be this one
                missing = self.min_size - count
                if (1 + len(item)) * missing > limits.SHORTEST_TEXT_BYTES:
                    return None
                text += (b"," + item) * missing
                break
            text += b"," + item
            progress = progress_by_node[node]
            count += 1
        return bytes(text) + b"]"


class Member(NamedTuple):
    """A key that an object may have, or a set of keys, with the node of its value."""

    key_reader: Reader
    node: int
    spelled_key: bytes = b""  # the key with its quotes, if the member is a named one


class SpareMember(NamedTuple):
    """A key that the schema does not name, with which an object can reach its `min_size`."""

    key: str
    spelled_key: bytes
    node: int


@dataclass(eq=False)
class ObjectVariant(_Variant):
    """No listed member may come before a required one that is listed ahead of it. A named member
    that is not listed may come anywhere, and the others are last.

    Its progress has a bit for each named member that has been written.
    """

    named: list[Member]
    listed_count: int  # so many of `named`, from the first, are listed under `properties`
    required: list[int]  # indexes into `named`, ascending
    others: list[Member]
    names: frozenset[str]  # keys that cannot be among the others
    min_size: int
    max_size: int | None
    spares: list[SpareMember] = field(default_factory=list)
    _endings: dict[int, bytes] = field(default_factory=dict)  # by the bits of the members owed

    def __post_init__(self) -> None:
        self._required_bits = sum(1 << index for index in self.required)
        self._listed_bits = (1 << self.listed_count) - 1
        self._unlisted_bits = (1 << len(self.named)) - 1 - self._listed_bits

    def inner_nodes(self) -> list[int]:
        return [member.node for member in self.named + self.others]

    def needed_nodes(self) -> list[int]:
        """Return those that the shortest text may have."""
        if self.min_size > len(self.required):
            return self.inner_nodes()
        return [self.named[index].node for index in self.required]

    def next_members(self, graph: Graph, progress: int, count: int) -> list[tuple[Member, int]]:
        """Return each member that may come next, with the progress after it.

        Those that were passed over are the least likely, and come last.
        """
        owed = self._required_bits & ~progress
        up_to_first_owed = owed ^ (owed - 1) if owed else self._listed_bits
        allowed = (up_to_first_owed | self._unlisted_bits) & ~progress
        can_add_optional = self.max_size is None or count + owed.bit_count() < self.max_size
        if not can_add_optional:
            allowed &= owed
        furthest = (progress & self._listed_bits).bit_length()

        later = []
        passed_over = []
        for index in _set_bits(allowed):
            member = self.named[index]
            if not graph[member.node].live:
                continue
            if index < furthest:
                passed_over.append((member, progress | 1 << index))
            else:
                later.append((member, progress | 1 << index))
        if can_add_optional and not owed:
            later += [(member, progress) for member in self.others if graph[member.node].live]
        return later + passed_over

    def is_past_last_member(self, progress: int) -> bool:
        return not self.others and progress.bit_length() == len(self.named)

    def can_close(self, progress: int, count: int) -> bool:
        return count >= self.min_size and progress & self._required_bits == self._required_bits

    def ending(
        self, graph: Graph, progress: int, count: int, seen: Container[object]
    ) -> bytes | None:
        """Return the cheapest text after `count` members, with a comma before each further one."""
        owed_bits = self._required_bits & ~progress
        missing = self.min_size - count - owed_bits.bit_count()
        if missing <= 0 and owed_bits in self._endings:
            return self._endings[owed_bits]
        owed = list(_set_bits(owed_bits))
        if self.max_size is not None and count + len(owed) > self.max_size:
            return None
        if missing > 0:
            return self._padded_ending(graph, progress, owed, missing, seen)
        text = _closing_text(graph, [self.named[index] for index in owed])
        has_room = len(self._endings) <= len(self.required)  # unlisted keys give many more states
        if has_room and text is not None and len(text) < _MAX_CACHED_ENDING_BYTES:
            self._endings[owed_bits] = text
        return text

    def _padded_ending(
        self, graph: Graph, progress: int, owed: list[int], missing: int, seen: Container[object]
    ) -> bytes | None:
        """Add `missing` members to those owed: the cheapest optional ones, then spares."""
        costs = {}
        all_bits = self._listed_bits | self._unlisted_bits
        for index in _set_bits(all_bits & ~(progress | self._required_bits)):
            _, node, spelled_key = self.named[index]
            if graph[node].live:
                costs[index] = len(spelled_key) + len(graph[node].shortest or b"")
        optional = sorted(costs, key=costs.__getitem__)[:missing]
        named = [self.named[index] for index in sorted(owed + optional)]
        spares = [each for each in self.spares if each.key not in seen and graph[each.node].live]
        spares_needed = missing - len(optional)
        if len(spares) < spares_needed:
            return None
        return _closing_text(graph, [*named, *spares[:spares_needed]])

    def forget_endings(self) -> None:
        self._endings.clear()


def _set_bits(bits: int) -> Iterator[int]:
    """Yield the indexes at which `bits` has a 1, in ascending order."""
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


def _closing_text(graph: Graph, members: list[Member | SpareMember]) -> bytes | None:
    """Write `members` with their shortest values, and close the object."""
    pieces = []
    value_bytes = 0
    for member in members:
        value = graph[member.node].shortest
        if value is None:
            return None
        value_bytes += len(value)
        pieces += [b",", member.spelled_key, b":", value]
    if value_bytes > limits.SHORTEST_TEXT_BYTES:
        return None
    return b"".join(pieces) + b"}"


ContainerVariant = ArrayVariant | ObjectVariant
Variant = ScalarVariant | ContainerVariant
