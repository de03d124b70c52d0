"""The parser's stack: a frame for the document, and one for each array or object that is open.

A frame lists every variant that its container may still turn out to be. All of them agree on where
values begin and end, so one stack serves however ambiguous the schema is.
"""

from collections.abc import Callable, Iterable

from castwell.grammars.forms.schema.graph import ArrayVariant, ContainerVariant, Graph, Variant
from castwell.grammars.forms.schema.pointers import child_pointer

# These two are plain tuples because several are made for every value of every answer.
# One thing that an open container may still be: a variant, and the progress made through it.
Option = tuple[ContainerVariant, int]
# One thing that its next value may be: a node, and the container's option once the value has
# closed as that node. The document's value is in no container, so it leaves no option.
Slot = tuple[int, Option | None]

_FEW = 16


class Seen:
    """A container's earlier keys or items. Frames share most of the set, and copy the latest."""

    __slots__ = ("_earlier", "_latest")

    def __init__(self, earlier: frozenset[object], latest: tuple[object, ...]) -> None:
        self._earlier = earlier
        self._latest = latest

    def plus(self, value: object) -> Seen:
        if len(self._latest) > max(_FEW, len(self._earlier) // _FEW):
            return Seen(self._earlier.union(self._latest), (value,))
        return Seen(self._earlier, (*self._latest, value))

    def __contains__(self, value: object) -> bool:
        return value in self._earlier or value in self._latest


_NOTHING_SEEN = Seen(frozenset(), ())


class Frame:
    """Between values its `options` apply, and while one is being read its `slots` do.

    Cursors share frames, so a change makes a new one.
    """

    __slots__ = (
        "_endings_after",
        "count",
        "depth",
        "is_certain",
        "is_object",
        "key",
        "only_variant",
        "options",
        "parent",
        "pointer",
        "seen",
        "slots",
        "start",
    )

    def __init__(
        self, parent: Frame | None, is_object: bool, start: int, options: list[Option]
    ) -> None:
        self.parent = parent
        self.is_object = is_object
        self.start = start  # the offset of the opening bracket
        self.options = options
        self.depth: int = 0
        self.pointer: str = ""
        self.is_certain: bool = True
        if parent:
            self.depth = parent.depth + 1
            self.pointer = parent.value_pointer()
            self.is_certain = parent.is_certain and _are_certain(options)
        self.count = 0  # of values that have closed
        self.key = ""  # of the value being read
        self.seen = _NOTHING_SEEN
        self.slots: list[Slot] = []
        self.only_variant: Variant | None = None  # if set, the next value must be of this one
        self._endings_after: dict[int, bytes | None] = {}

    @classmethod
    def for_document(cls, node: int, only_variant: Variant | None) -> Frame:
        frame = cls(parent=None, is_object=False, start=0, options=[])
        frame.slots = [(node, None)]
        frame.only_variant = only_variant
        return frame

    def _copy(self) -> Frame:
        frame = Frame.__new__(Frame)
        frame.parent = self.parent
        frame.is_object = self.is_object
        frame.start = self.start
        frame.options = self.options
        frame.depth = self.depth
        frame.pointer = self.pointer
        frame.is_certain = self.is_certain
        frame.count = self.count
        frame.key = self.key
        frame.seen = self.seen
        frame.slots = self.slots
        frame.only_variant = None
        frame._endings_after = {}
        return frame

    def before_value(self, slots: list[Slot], key: str = "", may_repeat: bool = False) -> Frame:
        """`may_repeat` says that nothing but `seen` stops the key from coming again."""
        frame = self._copy()
        frame.slots = slots
        frame.key = key
        if may_repeat:
            frame.seen = self.seen.plus(key)
        return frame

    def after_value(self, nodes: set[int], identify: Callable[[], object]) -> Frame | None:
        """Return the frame once the value has closed as one of `nodes`, if any option is left.

        `identify` gives the value's identity. That costs a parse, so it is called only if needed.
        """
        options = []
        for node, option in self.slots:
            if option and node in nodes:
                options.append(option)
        frame = self._copy()
        frame.count += 1
        frame.options = list(dict.fromkeys(options))
        if self.parent is None:
            return frame
        if not self.is_object and any(_is_unique(variant) for variant, _ in options):
            item = identify()
            frame.seen = self.seen.plus(item)
            if item in self.seen:
                frame.options = [
                    (variant, progress)
                    for variant, progress in frame.options
                    if not _is_unique(variant)
                ]
        if not frame.options:
            return None
        if not frame.is_certain:
            frame.is_certain = self.parent.is_certain and _are_certain(frame.options)
        return frame

    def closable_variants(self) -> list[Variant]:
        """Return what the container is if it closes here."""
        closable: list[Variant] = []
        for variant, progress in self.options:
            if variant.can_close(progress, self.count):
                closable.append(variant)
        return closable

    def lacks_unique_items(self, besides: int) -> bool:
        """Whether this may be an array of unique items that needs over `besides` further ones."""
        if self.is_object:
            return False
        for variant, _ in self.options:
            if _is_unique(variant) and self.count + besides < variant.min_size:
                return True
        return False

    def value_pointer(self) -> str:
        """Return the JSON Pointer of the value being read."""
        if self.parent is None:
            return ""
        if self.is_object:
            return child_pointer(self.pointer, self.key)
        return child_pointer(self.pointer, self.count)

    def ending(self, graph: Graph, option: Option | None, count: int) -> bytes | None:
        """Return the cheapest text to the document's end, if `count` values leave `option`."""
        if option is None or self.parent is None:
            return b""
        variant, progress = option
        own_ending = variant.ending(graph, progress, count, self.seen)
        return joined(own_ending, self.parent.ending_after(graph, variant.node))

    def ending_after(self, graph: Graph, node: int) -> bytes | None:
        """Return the cheapest text that follows the value being read, if that takes `node`."""
        if node not in self._endings_after:
            endings = []
            for slot_node, option in self.slots:
                if slot_node == node:
                    endings.append(self.ending(graph, option, self.count + 1))
            self._endings_after[node] = shortest_of(endings)
        return self._endings_after[node]


def _is_unique(variant: ContainerVariant) -> bool:
    return isinstance(variant, ArrayVariant) and variant.is_unique


def _are_certain(options: list[Option]) -> bool:
    return all(variant.is_certain for variant, _ in options)


def shortest_of(texts: Iterable[bytes | None]) -> bytes | None:
    return min([text for text in texts if text is not None], key=len, default=None)


def joined(*texts: bytes | None) -> bytes | None:
    """Join the texts, unless one of them does not exist."""
    whole = b""
    for text in texts:
        if text is None:
            return None
        whole += text
    return whole
