"""Turns a schema's alternatives into the graph that a cursor walks."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from castwell.grammars import limits
from castwell.grammars.constraint import TooComplexError
from castwell.grammars.forms.literals_reader import LiteralsReader
from castwell.grammars.forms.schema.alternatives import Alternative
from castwell.grammars.forms.schema.decimals import narrow_decimals
from castwell.grammars.forms.schema.graph import (
    ROOT_NODE,
    ArrayVariant,
    Item,
    Member,
    ObjectVariant,
    ScalarVariant,
    Variant,
)
from castwell.grammars.forms.schema.numbers import NumberReader, Numbers
from castwell.grammars.forms.schema.rewrite import Rewriter
from castwell.grammars.forms.schema.shortest import find_shortest_texts
from castwell.grammars.forms.schema.strings import StringReader, Strings, spell_json
from castwell.grammars.forms.schema.terms import ANY, NEVER, Terms, conjoin, is_never, negate
from castwell.grammars.forms.schema.value_sets import (
    Arrays,
    Constants,
    Contains,
    Objects,
    ValueSet,
    intersect,
)


class GraphBuilder:
    def __init__(self, rewriter: Rewriter, root_checks: Terms, extra_keys: bool) -> None:
        """`root_checks` are made on the whole document when it closes."""
        self._rewriter = rewriter
        self._validators = rewriter.document.validators
        self._extra_keys = extra_keys
        self._string_reader = cache(StringReader)
        self._nodes: dict[Terms, int] = {}
        self.terms: list[Terms] = []  # for each node
        self.variants: list[list[Variant]] = []  # for each node, live or not
        self._node(rewriter.document.root)
        for node, terms in enumerate(self.terms):  # grows as variants name the nodes inside them
            checks = root_checks if node == ROOT_NODE else ANY
            alternatives = rewriter.algebra.with_checks(rewriter.rewrite(terms), checks)
            alternatives = narrow_decimals(rewriter.document, terms, alternatives)
            self.variants.append([self._variant(node, each) for each in alternatives])
        self.graph = find_shortest_texts(self._validators, self.variants)

    def _node(self, terms: Terms) -> int:
        """Return the node of a value that must meet `terms`, adding one if there is none."""
        if is_never(terms):
            terms = NEVER
        if terms not in self._nodes:
            if len(self.terms) >= limits.SCHEMA_NODES or len(terms) > limits.NESTING:
                raise TooComplexError(
                    f"the schema describes over {limits.SCHEMA_NODES:,} different values"
                )
            self._nodes[terms] = len(self.terms)
            self.terms.append(terms)
        return self._nodes[terms]

    def _variant(self, node: int, alternative: Alternative) -> Variant:
        values, checks = alternative
        variant: Variant
        match values:
            case Constants():
                texts = map(spell_json, values.by_identity.values())
                variant = ScalarVariant(node, LiteralsReader(texts))
            case Numbers():
                variant = ScalarVariant(node, NumberReader(values))
            case Strings():
                variant = ScalarVariant(node, self._string_reader(values))
            case Arrays():
                variant = self._array(node, values)
            case Objects():
                variant = self._object(node, values)
        variant.checks += checks
        if variant.checks:
            variant.is_certain = False
        return variant

    def _array(self, node: int, arrays: Arrays) -> ArrayVariant:
        contains = None
        last_index = len(arrays.prefix)  # from here on, all items are alike
        if arrays.contains:
            contains = arrays.contains[0]
            last_index = max(last_index, contains.first_index)
        items = [self._item(arrays, index, contains) for index in range(last_index + 1)]
        variant = ArrayVariant(node, items, arrays.min_size, arrays.max_size, arrays.is_unique)
        variant.is_certain = not arrays.is_unique and contains is None
        if contains:
            variant.min_contains = contains.min_count
            variant.max_contains = contains.max_count
        if len(arrays.contains) > 1:  # only the first is counted as the text goes
            variant.checks = self.terms[node]
        return variant

    def _item(self, arrays: Arrays, index: int, contains: Contains | None) -> Item:
        terms = arrays.item(index)
        if contains is None or index < contains.first_index:
            return Item(self._node(terms))
        plain = terms
        if contains.max_count is not None:  # then no match may go uncounted
            plain = conjoin(terms, negate(contains.terms))
        return Item(self._node(plain), self._node(conjoin(terms, contains.terms)))

    def _object(self, node: int, objects: Objects) -> ObjectVariant:
        key_alternatives = self._rewriter.rewrite(objects.key_terms)
        names = list(dict.fromkeys((*objects.order, *objects.named)))
        is_open = self._extra_keys or objects.is_open or not objects.has_key_list
        if not is_open:
            foreign = objects.borrowed.difference(objects.order)
            objects = replace(objects, named=objects.named | dict.fromkeys(foreign, NEVER))
        named = [self._named_member(objects, name) for name in names]
        required = [index for index, name in enumerate(names) if name in objects.required]

        usable = [member for member in named if self.terms[member.node] != NEVER]
        allows_any_key = is_open or objects.min_size > len(usable)
        others: list[Member] = []
        for keys, _ in key_alternatives:
            others += self._other_members(objects, keys, allows_any_key)

        variant = ObjectVariant(
            node, named, required, others, frozenset(names), objects.min_size, objects.max_size
        )
        # Keys can run out if several optional ones are needed, or if the others are restricted.
        any_string = self._string_reader(Strings())
        has_free_keys = all(member.key_reader is any_string for member in others)
        variant.is_certain = has_free_keys and objects.min_size <= max(len(required), 1)
        if any(alternative.checks for alternative in key_alternatives):
            variant.checks = self.terms[node]
        return variant

    def _named_member(self, objects: Objects, name: str) -> Member:
        terms = objects.named[name]
        if not self._validators.accept(objects.key_terms, name):
            terms = NEVER
        spelled_key = spell_json(name)
        return Member(LiteralsReader([spelled_key]), self._node(terms), spelled_key)

    def _other_members(
        self, objects: Objects, keys: ValueSet, allows_any_key: bool
    ) -> Iterator[Member]:
        """Yield members for those of `keys` that the schema does not name."""
        strings = intersect(keys, Strings())
        if isinstance(strings, Constants):
            for key in map(str, strings.by_identity.values()):
                if key not in objects.named:
                    yield Member(LiteralsReader([spell_json(key)]), self._node(objects.value(key)))
        elif isinstance(strings, Strings):
            for group in self._split_by_patterns(objects, strings):
                terms, has_match = _value_terms(objects, group)
                reader = self._string_reader(group)
                is_usable = (allows_any_key or has_match) and not is_never(terms)
                if is_usable and reader.ending(reader.start) is not None:
                    yield Member(reader, self._node(terms))

    def _split_by_patterns(self, objects: Objects, keys: Strings) -> list[Strings]:
        """Split `keys` into groups, such that the keys of one group match the same patterns."""
        patterns = [pattern for rule in objects.rules for pattern, _ in rule.by_pattern]
        groups = [keys]
        for pattern in dict.fromkeys(patterns):
            halves = []
            for group in groups:
                for is_wanted in (True, False):
                    halves.append(replace(group, patterns=group.patterns | {(pattern, is_wanted)}))
            groups = [half for half in halves if self._string_reader(half).dfa.moves]
        return groups


def _value_terms(objects: Objects, group: Strings) -> tuple[Terms, bool]:
    """Return what the values of a group of keys must meet, and whether a pattern matches them."""
    parts = []
    has_match = False
    for rule in objects.rules:
        matched = [terms for pattern, terms in rule.by_pattern if (pattern, True) in group.patterns]
        if matched:
            has_match = True
            parts += matched
        else:
            parts.append(rule.otherwise)
    return conjoin(*parts), has_match
