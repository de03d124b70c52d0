"""The arrays and objects that are open at some point of a JSON text.

Each level lists every variant that its container may still turn out to be. All of them agree on where values begin
and end, so one stack serves however ambiguous the schema is.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from castwell.grammars.forms.schema.document import escape_pointer
from castwell.grammars.forms.schema.nodes import ContainerVariant, Graph, Variant

Option = tuple[ContainerVariant, int]  # a variant and its progress
Slot = tuple[
    int, Option | None
]  # a node that the value being read may take, and the option which that leaves

_FEW = 16


class Seen:
    """Earlier keys or items of a container. Successive levels share the set, and copy only the latest few."""

    __slots__ = ("_earlier", "_latest")

    def __init__(
        self, earlier: frozenset[object] = frozenset(), latest: tuple[object, ...] = ()
    ) -> None:
        self._earlier, self._latest = earlier, latest

    def plus(self, value: object) -> Seen:
        if len(self._latest) > max(_FEW, len(self._earlier) // _FEW):
            return Seen(self._earlier.union(self._latest), (value,))
        return Seen(self._earlier, (*self._latest, value))

    def __contains__(self, value: object) -> bool:
        return value in self._earlier or value in self._latest


_NOTHING_SEEN = Seen()


def shortest_of(texts: Iterable[bytes | None]) -> bytes | None:
    return min((text for text in texts if text is not None), key=len, default=None)


def joined(*texts: bytes | None) -> bytes | None:
    return None if None in texts else b"".join(texts)  # type: ignore[arg-type]


class Level:
    """Between values it has `options`; while one is being read it has `slots`. The outermost level is the document."""

    __slots__ = (
        "_after",
        "certain",
        "count",
        "depth",
        "is_object",
        "key",
        "only",
        "options",
        "parent",
        "pointer",
        "seen",
        "slots",
        "start",
    )

    def __init__(
        self, parent: Level | None, is_object: bool, start: int, options: list[Option]
    ) -> None:
        self.parent, self.is_object, self.start, self.options = parent, is_object, start, options
        self.depth: int = parent.depth + 1 if parent else 0
        self.pointer: str = parent.inner_pointer() if parent else ""
        self.certain: bool = (not parent or parent.certain) and all(
            variant.certain for variant, _ in options
        )
        self.count = 0  # of values that are complete
        self.key = ""
        self.seen = _NOTHING_SEEN
        self.slots: list[Slot] = []
        self.only: Variant | None = None
        self._after: dict[int, bytes | None] = {}

    @classmethod
    def document(cls, node: int, only: Variant | None) -> Level:
        level = cls(None, False, 0, [])
        level.slots, level.only = [(node, None)], only
        return level

    def _copy(self) -> Level:
        level = Level.__new__(Level)
        level.parent, level.is_object, level.start, level.options = (
            self.parent,
            self.is_object,
            self.start,
            self.options,
        )
        level.depth, level.pointer, level.certain, level.count = (
            self.depth,
            self.pointer,
            self.certain,
            self.count,
        )
        level.key, level.seen, level.slots, level.only, level._after = (
            self.key,
            self.seen,
            self.slots,
            None,
            {},
        )
        return level

    def expecting(self, slots: list[Slot], key: str = "", remember: bool = False) -> Level:
        level = self._copy()
        level.slots, level.key = slots, key
        if remember:
            level.seen = self.seen.plus(key)
        return level

    def after_value(self, nodes: set[int], identify: Callable[[], object]) -> Level | None:
        """Return the level once the value being read has closed as one of `nodes`."""
        level = self._copy()
        level.count += 1
        level.options = list(
            dict.fromkeys(option for node, option in self.slots if option and node in nodes)
        )
        if not self.is_object and any(_is_unique(option) for option in level.options):
            level.seen = self.seen.plus(item := identify())
            if item in self.seen:
                level.options = [option for option in level.options if not _is_unique(option)]
        if not level.certain and self.parent:
            level.certain = self.parent.certain and all(
                variant.certain for variant, _ in level.options
            )
        return level if level.options or not self.parent else None

    def lacks_unique_items(self, besides: int) -> bool:
        """Whether this may be an array of unique items that needs more than `besides` further ones."""
        return not self.is_object and any(
            _is_unique(o) and self.count + besides < o[0].least for o in self.options
        )

    def inner_pointer(self) -> str:
        return (
            f"{self.pointer}/{escape_pointer(self.key if self.is_object else self.count)}"
            if self.parent
            else ""
        )

    def ending(self, graph: Graph, option: Option | None, count: int) -> bytes | None:
        """Return the cheapest text to the end of the document, given `count` values and the option that they leave."""
        if option is None or self.parent is None:
            return b""
        variant, progress = option
        return joined(
            variant.rest(graph, progress, count, self.seen),
            self.parent.ending_after(graph, variant.node),
        )

    def ending_after(self, graph: Graph, node: int) -> bytes | None:
        """Return the cheapest text that follows the value being read, if that takes `node`."""
        if node not in self._after:
            options = (option for slot_node, option in self.slots if slot_node == node)
            self._after[node] = shortest_of(
                self.ending(graph, option, self.count + 1) for option in options
            )
        return self._after[node]


def _is_unique(option: Any) -> bool:
    return bool(option[0].unique)
