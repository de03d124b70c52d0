"""Turns rewritten shapes into the graph that a cursor walks, and finds each node's shortest text."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import islice

from castwell.grammars import limits
from castwell.grammars.constraint import TooComplexError
from castwell.grammars.forms.plain_readers import Literals
from castwell.grammars.forms.reader import ReaderCursor
from castwell.grammars.forms.schema.cursor import JsonCursor
from castwell.grammars.forms.schema.document import ANY, NEVER, Terms, conjoin, negate
from castwell.grammars.forms.schema.nodes import (
    ArrayVariant,
    Graph,
    Item,
    Member,
    ObjectVariant,
    ScalarVariant,
    Variant,
)
from castwell.grammars.forms.schema.numbers import NumberReader, Numbers
from castwell.grammars.forms.schema.rewrite import Rewriter
from castwell.grammars.forms.schema.shapes import (
    Arrays,
    Objects,
    Shape,
    Values,
    identity,
    intersect,
)
from castwell.grammars.forms.schema.strings import StringReader, Strings, spell_json
from castwell.grammars.search import Fuel, endings

_SEARCH_FUEL = 60_000  # for one variant
_ALL_SEARCHES_FUEL = 1_000_000


class GraphBuilder:
    """Node 0 is the document's. `root_checks` are made on it when it closes."""

    def __init__(self, rewriter: Rewriter, root_checks: Terms, extra_keys: bool) -> None:
        self._rewriter, self._extra_keys = rewriter, extra_keys
        self._string_reader = cache(StringReader)
        self._fuel_left = _ALL_SEARCHES_FUEL
        self._numbers: dict[Terms, int] = {}
        self.terms: list[Terms] = []
        self.variants: list[list[Variant]] = []
        self.graph = Graph(rewriter.document.validators)
        self._node(rewriter.document.root)
        for node, terms in enumerate(self.terms):  # grows
            shapes = rewriter.checked(rewriter.shapes(terms), ANY if node else root_checks)
            self.variants.append([self._variant(node, shape) for shape in shapes])
        self._find_shortest()

    def _node(self, terms: Terms) -> int:
        terms = NEVER if NEVER[0] in terms else terms
        if terms not in self._numbers:
            if len(self.terms) >= limits.SCHEMA_NODES or len(terms) > limits.NESTING:
                raise TooComplexError(
                    f"the schema describes over {limits.SCHEMA_NODES:,} different values"
                )
            self._numbers[terms] = len(self.terms)
            self.terms.append(terms)
        return self._numbers[terms]

    def _variant(self, node: int, shape: Shape) -> Variant:
        variant: Variant
        match structure := shape.structure:
            case Values():
                variant = ScalarVariant(
                    node, Literals(map(spell_json, structure.by_identity.values()))
                )
            case Numbers():
                variant = ScalarVariant(node, NumberReader(structure))
            case Strings():
                variant = ScalarVariant(node, self._string_reader(structure))
            case Arrays():
                variant = self._array(node, structure)
            case Objects():
                variant = self._object(node, structure)
        variant.checks += shape.checks
        variant.certain &= not variant.checks
        return variant

    def _array(self, node: int, arrays: Arrays) -> ArrayVariant:
        contains = arrays.contains[0] if arrays.contains else None
        items = []
        for index in range(max(len(arrays.prefix), contains.first_index if contains else 0) + 1):
            terms = arrays.item(index)
            if contains and index >= contains.first_index:
                plain = terms if contains.most is None else conjoin(terms, negate(contains.terms))
                items.append(Item(self._node(plain), self._node(conjoin(terms, contains.terms))))
            else:
                items.append(Item(self._node(terms)))
        counted = (contains.least, contains.most) if contains else (0, None)
        variant = ArrayVariant(node, items, arrays.least, arrays.most, arrays.unique, *counted)
        variant.certain = not arrays.unique and not contains
        if len(arrays.contains) > 1:  # only the first is counted as the text goes
            variant.checks = self.terms[node]
        return variant

    def _object(self, node: int, objects: Objects) -> ObjectVariant:
        key_shapes = self._rewriter.shapes(objects.key_names)
        named: list[Member] = []
        required = []
        for name in dict.fromkeys((*objects.order, *objects.named)):
            allowed = self._rewriter.document.validators.hold(objects.key_names, name)
            if name in objects.required:
                required.append(len(named))
            spelled = spell_json(name)
            named.append(
                Member(
                    Literals([spelled]),
                    self._node(objects.named[name] if allowed else NEVER),
                    spelled,
                )
            )
        usable = sum(self.terms[member.node] != NEVER for member in named)
        any_key = (
            self._extra_keys
            or objects.invites_keys
            or not objects.lists_keys
            or objects.least > usable
        )
        others = [
            member
            for shape in key_shapes
            for member in self._other_members(objects, shape, any_key)
        ]
        variant = ObjectVariant(
            node, named, required, others, frozenset(objects.named), objects.least, objects.most
        )
        any_string = self._string_reader(Strings())
        variant.certain = objects.least <= max(len(required), 1) and all(
            key is any_string for key, _, _ in others
        )
        if any(shape.checks for shape in key_shapes):
            variant.checks = self.terms[node]
        return variant

    def _other_members(self, objects: Objects, key_shape: Shape, any_key: bool) -> Iterator[Member]:
        """Split the keys that are not named by which patterns they match."""
        keys = intersect(key_shape.structure, Strings())
        if isinstance(keys, Values):
            for key in map(str, keys.by_identity.values()):
                if key not in objects.named:
                    yield Member(Literals([spell_json(key)]), self._node(objects.value(key)))
        if not isinstance(keys, Strings):
            return
        groups = [keys]
        for pattern in dict.fromkeys(
            pattern for rule in objects.rules for pattern, _ in rule.by_pattern
        ):
            halves = (
                replace(g, patterns=g.patterns | {(pattern, found)})
                for g in groups
                for found in (True, False)
            )
            groups = [half for half in halves if self._string_reader(half).dfa.moves]
        for group in groups:
            matched = [
                [terms for p, terms in rule.by_pattern if (p, True) in group.patterns]
                for rule in objects.rules
            ]
            parts = (
                conjoin(*found) if found else rule.otherwise
                for rule, found in zip(objects.rules, matched, strict=True)
            )
            value, reader = conjoin(*parts), self._string_reader(group)
            if (
                (any_key or any(matched))
                and NEVER[0] not in value
                and reader.ending(reader.start) is not None
            ):
                yield Member(reader, self._node(value))

    def _find_shortest(self) -> None:
        """Inner nodes mostly have higher numbers, so going backwards settles all but recursion in one round."""
        graph = self.graph
        graph.live = [[] for _ in self.terms]
        graph.shortest = [None] * len(self.terms)
        users: list[set[int]] = [set() for _ in self.terms]
        for node, variants in enumerate(self.variants):
            for variant in variants:
                for inner in inner_nodes(variant):
                    users[inner].add(node)
        stale = set(range(len(self.terms)))
        while stale:
            for node in sorted(stale, reverse=True):
                stale.discard(node)
                before = graph.shortest[node], len(graph.live[node])
                for variant in self.variants[node]:
                    self._improve(variant)
                graph.live[node] = [
                    variant for variant in self.variants[node] if variant.shortest is not None
                ]
                graph.shortest[node] = min(
                    (v.shortest or b"" for v in graph.live[node]), key=len, default=None
                )
                if (graph.shortest[node], len(graph.live[node])) != before:
                    stale |= users[node]

    def _improve(self, variant: Variant) -> None:
        if isinstance(variant, ScalarVariant):
            text = variant.reader.ending(variant.reader.start)
        else:
            self._find_spares(variant)
            rest = variant.rest(self.graph, 0, 0, ())
            text = rest and (
                b"{" if isinstance(variant, ObjectVariant) else b"["
            ) + rest.removeprefix(b",")
        if text is None or (variant.shortest is not None and len(variant.shortest) <= len(text)):
            return
        if not variant.certain:
            text = self._passing(variant, text)
        if text is not None and (variant.shortest is None or len(text) < len(variant.shortest)):
            variant.shortest = text

    def _passing(self, variant: Variant, cheapest: bytes) -> bytes | None:
        """Search for a text of this one variant that passes its checks."""
        start = JsonCursor(self.graph, variant.node, only=variant)
        if (end := start.advance(cheapest)) and end.is_accepting:
            return cheapest
        opened = start.advance(cheapest[:1]) if cheapest[:1] in b'{["' else None
        texts = self._search(opened, 1) if opened else self._search(start, 1)
        return cheapest[:1] * bool(opened) + texts[0] if texts else None

    def _search(self, cursor: JsonCursor | ReaderCursor, wanted: int) -> list[bytes]:
        fuel = Fuel(granted := min(_SEARCH_FUEL + 200 * wanted, self._fuel_left))
        found = list(islice(endings(cursor, fuel), wanted))
        self._fuel_left -= granted - fuel.left
        return found

    def _find_spares(self, variant: ArrayVariant | ObjectVariant) -> None:
        if isinstance(variant, ObjectVariant):
            variant.forget_rests()
            if variant.least > len(variant.required) and not variant.spares:
                for member in variant.others:
                    keys = self._search(ReaderCursor(member.key), variant.least + 2)
                    fresh = {json.loads(spelled): spelled for spelled in reversed(keys)}
                    variant.spares += [
                        (k, text, member.node)
                        for k, text in fresh.items()
                        if k not in variant.names
                    ]
                variant.spares.sort(key=lambda spare: len(spare[1]))
        elif variant.unique and variant.least > 1 and len(variant.spares) <= variant.least:
            node = variant.items[-1].plain
            if self.graph.live[node]:
                items = sorted(
                    self._search(JsonCursor(self.graph, node), 2 * variant.least + 8),
                    key=len,
                    reverse=True,
                )
                variant.spares = sorted(
                    {identity(json.loads(t)): t for t in items}.items(), key=lambda s: len(s[1])
                )


def inner_nodes(variant: Variant) -> list[int]:
    if isinstance(variant, ArrayVariant):
        return [node for item in variant.items for node in item if node is not None]
    return (
        [member.node for member in variant.named + variant.others]
        if isinstance(variant, ObjectVariant)
        else []
    )
