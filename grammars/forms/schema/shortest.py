"""Finds the shortest text of each variant. Only one that has a text is live, and can be entered."""

import json
from itertools import islice

from castwell.grammars.cursor import Cursor
from castwell.grammars.forms.reader import ReaderCursor
from castwell.grammars.forms.schema.cursor import JsonCursor
from castwell.grammars.forms.schema.frames import shortest_of
from castwell.grammars.forms.schema.graph import (
    ArrayVariant,
    Graph,
    ObjectVariant,
    ScalarVariant,
    SpareMember,
    Variant,
)
from castwell.grammars.forms.schema.validators import Validators
from castwell.grammars.forms.schema.value_sets import identity
from castwell.grammars.search import Fuel, endings

_FUEL_PER_SEARCH = 60_000
_FUEL_PER_TEXT = 200
_TOTAL_FUEL = 1_000_000
# A search asks for more texts than are needed, as some of them spell the same value.
_SURPLUS_KEYS = 2
_SURPLUS_ITEMS = 8


def find_shortest_texts(validators: Validators, variants: list[list[Variant]]) -> Graph:
    """Return the graph that has, of each node's `variants`, those for which a text is found.

    A container's text is made of those of the nodes inside it. So whenever a node improves, the
    nodes that use it are looked at again, until nothing changes.
    """
    graph = Graph(validators, live=[[] for _ in variants], shortest=[None] * len(variants))
    finder = _TextFinder(graph)
    users = _users(variants)
    stale = set(range(len(variants)))
    while stale:
        # Inner nodes mostly have higher numbers, so going backwards settles all but recursion in
        # one round.
        for node in sorted(stale, reverse=True):
            stale.discard(node)
            for variant in variants[node]:
                finder.improve(variant)
            live = [variant for variant in variants[node] if variant.shortest is not None]
            shortest = shortest_of([variant.shortest for variant in live])
            if shortest != graph.shortest[node] or len(live) != len(graph.live[node]):
                stale |= users[node]
            graph.live[node] = live
            graph.shortest[node] = shortest
    return graph


def _users(variants: list[list[Variant]]) -> list[set[int]]:
    """Return, for each node, the nodes that have it directly inside them."""
    users: list[set[int]] = [set() for _ in variants]
    for node, own_variants in enumerate(variants):
        for variant in own_variants:
            if not isinstance(variant, ScalarVariant):
                for inner in variant.inner_nodes():
                    users[inner].add(node)
    return users


def _is_improvement(text: bytes, variant: Variant) -> bool:
    return variant.shortest is None or len(text) < len(variant.shortest)


class _TextFinder:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._fuel_left = _TOTAL_FUEL

    def improve(self, variant: Variant) -> None:
        """Shorten the variant's text, if the texts now known for other nodes allow that."""
        text = self._cheapest_text(variant)
        if text is not None and not variant.is_certain and _is_improvement(text, variant):
            text = self._text_passing_checks(variant, text)
        if text is not None and _is_improvement(text, variant):
            variant.shortest = text

    def _cheapest_text(self, variant: Variant) -> bytes | None:
        if isinstance(variant, ScalarVariant):
            return variant.reader.ending(variant.reader.start)
        if isinstance(variant, ObjectVariant):
            variant.forget_endings()
            self._find_spare_members(variant)
            opener = b"{"
        else:
            self._find_spare_items(variant)
            opener = b"["
        ending = variant.ending(self._graph, progress=0, count=0, seen=())
        if ending is None:
            return None
        return opener + ending.removeprefix(b",")

    def _text_passing_checks(self, variant: Variant, cheapest: bytes) -> bytes | None:
        start = JsonCursor(self._graph, variant.node, only_variant=variant)
        end = start.advance(cheapest)
        if end and end.is_accepting:
            return cheapest
        # Only past the opening byte are the cursor's endings those of this one variant.
        prefix = b""
        if cheapest[:1] in b'{["':
            opened = start.advance(cheapest[:1])
            if opened:
                start = opened
                prefix = cheapest[:1]
        texts = self._search(start, wanted=1)
        if not texts:
            return None
        return prefix + texts[0]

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
        if not variant.is_unique or variant.min_size <= 1 or len(variant.spares) > variant.min_size:
            return
        node = variant.items[-1].plain
        if not self._graph.live[node]:
            return
        texts = self._search(JsonCursor(self._graph, node), 2 * variant.min_size + _SURPLUS_ITEMS)
        texts.sort(key=len, reverse=True)  # which leaves each item with its shortest spelling
        spellings = {identity(json.loads(text)): text for text in texts}
        cheapest_first = sorted(spellings, key=lambda item: len(spellings[item]))
        variant.spares = [(item, spellings[item]) for item in cheapest_first]

    def _search(self, cursor: Cursor, wanted: int) -> list[bytes]:
        granted = min(_FUEL_PER_SEARCH + _FUEL_PER_TEXT * wanted, self._fuel_left)
        fuel = Fuel(granted)
        found = list(islice(endings(cursor, fuel), wanted))
        self._fuel_left -= granted - fuel.left
        return found
