"""Finds the shortest text of each variant. Only one that has a text is live, and can be entered."""

import json
from collections import defaultdict
from collections.abc import Callable
from itertools import islice

from castwell.grammars.cursor import Cursor
from castwell.grammars.forms.reader import ReaderCursor
from castwell.grammars.forms.schema.cursor import JsonCursor
from castwell.grammars.forms.schema.frames import shortest_of
from castwell.grammars.forms.schema.graph import (
    ArrayVariant,
    Graph,
    Node,
    ObjectVariant,
    ScalarVariant,
    SpareMember,
    Variant,
)
from castwell.grammars.forms.schema.value_sets import identity
from castwell.grammars.search import Fuel, endings

_SHARE_OF_FUEL = 4  # a search that fails must leave some for the others
_FUEL_PER_SPARE = 200
# A search asks for more texts than are needed, as some of them spell the same value.
_SURPLUS_KEYS = 2
_SURPLUS_ITEMS = 8
_NO_TEXT_YET = Node(live=[], shortest=None)


class TextFinder(Graph):
    """A scratch graph, in which a node and those that its text needs are worked out.

    A container's text is made of those of the nodes inside it. So whenever a node improves, the
    nodes that use it are looked at again, until nothing changes.
    """

    def __init__(
        self, finished: Graph, make_variants: Callable[[int], list[Variant]], fuel: Fuel
    ) -> None:
        super().__init__(finished.validators)
        self._finished = finished
        self._make_variants = make_variants
        self._fuel = fuel
        self._variants: dict[int, list[Variant]] = {}
        self._users = defaultdict[int, set[int]](set)  # the nodes that have one directly inside
        self._stale: set[int] = set()
        self._failing: dict[Variant, None] = {}  # whose cheapest text fails, the latest last
        self._is_searching = False

    def find(self, node: int) -> None:
        self._add(node)
        self._settle()
        while self._failing:
            variant = next(reversed(self._failing))
            self._is_searching = True
            text = self._searched_text(variant)
            self._is_searching = False
            del self._failing[variant]
            if text is not None and _is_improvement(text, variant):
                variant.shortest = text
                self._update(variant.node)
                self._settle()

    def __missing__(self, node: int) -> Node:
        """Only a search has a use for optional values, so only it has them worked out."""
        if node in self._finished:
            return self._finished[node]
        if not self._is_searching:
            return _NO_TEXT_YET
        self._is_searching = False
        self._add(node)
        self._settle()
        self._is_searching = True
        return self[node]

    def _add(self, first: int) -> None:
        pending = [first]
        while pending:
            node = pending.pop()
            if node in self or node in self._finished:
                continue
            self[node] = _NO_TEXT_YET
            self._stale.add(node)
            self._variants[node] = self._make_variants(node)
            for variant in self._variants[node]:
                if isinstance(variant, ScalarVariant):
                    continue
                pending += variant.needed_nodes()
                for inner in variant.inner_nodes():
                    self._users[inner].add(node)

    def _settle(self) -> None:
        while self._stale:
            # Inner nodes mostly have higher numbers, so going backwards settles all but recursion
            # in one round.
            for node in sorted(self._stale, reverse=True):
                self._stale.discard(node)
                for variant in self._variants[node]:
                    self._try_cheapest(variant)
                self._update(node)

    def _update(self, node: int) -> None:
        live = [variant for variant in self._variants[node] if variant.shortest is not None]
        shortest = shortest_of([variant.shortest for variant in live])
        if shortest != self[node].shortest or len(live) != len(self[node].live):
            self[node] = Node(live, shortest)
            self._stale |= self._users[node]

    def _try_cheapest(self, variant: Variant) -> None:
        """Shorten the variant's text, if the texts now known for other nodes allow that."""
        text = self._cheapest_text(variant)
        if text is None:
            return
        if _lacks_spare_items(variant):
            self._failing[variant] = None
        elif not _is_improvement(text, variant):
            return
        elif variant.is_certain or self._passes(variant, text):
            variant.shortest = text
        else:
            self._failing[variant] = None

    def _cheapest_text(self, variant: Variant) -> bytes | None:
        if isinstance(variant, ScalarVariant):
            return variant.reader.ending(variant.reader.start)
        opener = b"["
        if isinstance(variant, ObjectVariant):
            variant.forget_endings()
            self._find_spare_members(variant)
            opener = b"{"
        ending = variant.ending(self, progress=0, count=0, seen=())
        if ending is None:
            return None
        return opener + ending.removeprefix(b",")

    def _passes(self, variant: Variant, text: bytes) -> bool:
        end = JsonCursor(self, variant.node, only_variant=variant).advance(text)
        return end is not None and end.is_accepting

    def _searched_text(self, variant: Variant) -> bytes | None:
        if isinstance(variant, ArrayVariant) and _lacks_spare_items(variant):
            self._find_spare_items(variant)
        cheapest = self._cheapest_text(variant)
        if cheapest is None or self._passes(variant, cheapest):
            return cheapest
        start = JsonCursor(self, variant.node, only_variant=variant)
        # Only past the opening byte are the cursor's endings those of this one variant.
        opener = cheapest[:1] if cheapest[:1] in b'{["' else b""
        opened = start.advance(opener)
        if opened is None:
            return None
        texts = self._search(opened, 1, lambda text: self._passes(variant, opener + text))
        if not texts:
            return None
        return opener + texts[0]

    def _find_spare_members(self, variant: ObjectVariant) -> None:
        if variant.spares or variant.min_size <= len(variant.required):
            return
        for member in variant.others:
            texts = self._search(ReaderCursor(member.key_reader), variant.min_size + _SURPLUS_KEYS)
            # Going backwards leaves each key with the spelling that was found first.
            spellings = {json.loads(text): text for text in reversed(texts)}
            for key, text in spellings.items():
                if key not in variant.names:
                    variant.spares.append(SpareMember(key, text, member.node))
        variant.spares.sort(key=lambda spare: len(spare.spelled_key))

    def _find_spare_items(self, variant: ArrayVariant) -> None:
        node = variant.items[-1].plain
        if not self[node].live:
            return
        texts = self._search(JsonCursor(self, node), 2 * variant.min_size + _SURPLUS_ITEMS)
        texts.sort(key=len, reverse=True)  # which leaves each item with its shortest spelling
        spellings = {identity(json.loads(text)): text for text in texts}
        cheapest_first = sorted(spellings, key=lambda item: len(spellings[item]))
        variant.spares = [(item, spellings[item]) for item in cheapest_first]

    def _search(
        self, cursor: Cursor, wanted: int, accepts: Callable[[bytes], bool] = lambda _: True
    ) -> list[bytes]:
        share = max(self._fuel.left, 0) // _SHARE_OF_FUEL
        granted = share + _FUEL_PER_SPARE * wanted
        fuel = Fuel(granted)
        found = list(islice(filter(accepts, endings(cursor, fuel)), wanted))
        self._fuel.left -= granted - fuel.left
        return found


def _is_improvement(text: bytes, variant: Variant) -> bool:
    return variant.shortest is None or len(text) < len(variant.shortest)


def _lacks_spare_items(variant: Variant) -> bool:
    if not isinstance(variant, ArrayVariant) or not variant.is_unique:
        return False
    return variant.min_size > 1 and len(variant.spares) <= variant.min_size
