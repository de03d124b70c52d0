"""Turns a schema's alternatives into the variants that a cursor walks."""

from collections.abc import Iterator
from dataclasses import replace

from castwell.grammars import limits
from castwell.grammars.constraint import TooComplexError
from castwell.grammars.forms.literals_reader import LiteralsReader
from castwell.grammars.forms.schema.alternatives import Alternative
from castwell.grammars.forms.schema.decimals import narrow_decimals
from castwell.grammars.forms.schema.document import Document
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
from castwell.grammars.forms.schema.strings import StringReader, Strings, spell_json, surely_matches
from castwell.grammars.forms.schema.terms import ANY, NEVER, Terms, conjoin, is_never, negate
from castwell.grammars.forms.schema.value_sets import (
    Arrays,
    Constants,
    Contains,
    Objects,
    ValueSet,
    intersect,
)

_MAX_COMBINED_WORDS = 4
_EFFORT_PER_NODE = 10  # where a key or a step of the algebra is 1


class VariantBuilder:
    def __init__(self, document: Document, extra_keys: bool) -> None:
        self._document = document
        self._rewriter = Rewriter(document)
        self._validators = document.validators
        self._extra_keys = extra_keys
        self._string_readers: dict[Strings, StringReader] = {}
        self._key_readers: dict[str, LiteralsReader] = {}
        self._constants: dict[Terms, tuple[bytes, ...]] = {ANY: ()}
        self._nodes: dict[Terms, int] = {}
        self._key_count = 0
        self.terms: list[Terms] = []  # for each node that has been named
        self._node(document.root)

    @property
    def effort(self) -> int:
        """Grows with the time and memory spent so far, but is the same on every machine."""
        return self._key_count + self._rewriter.algebra.steps

    def begin(self) -> None:
        """Call this before each batch of nodes, as the last may have been cut short."""
        self._rewriter.begin()

    def variants(self, node: int) -> list[Variant]:
        """Return new ones, of which some may have no text."""
        if self.effort > limits.SCHEMA_EFFORT:
            raise TooComplexError("the schema describes too many different values")
        self._rewriter.algebra.spend(_EFFORT_PER_NODE)
        terms = self.terms[node]
        alternatives = self._rewriter.rewrite(terms)
        if node == ROOT_NODE and self._document.has_dynamic_scope:
            alternatives = self._rewriter.algebra.with_checks(alternatives, terms)
        alternatives = narrow_decimals(self._document, terms, alternatives)
        return [self._variant(node, each) for each in alternatives]

    def _string_reader(self, strings: Strings) -> StringReader:
        if strings not in self._string_readers:
            self._string_readers[strings] = StringReader(strings)
        return self._string_readers[strings]

    def _key_reader(self, key: str) -> LiteralsReader:
        if key not in self._key_readers:
            self._key_readers[key] = LiteralsReader([spell_json(key)])
        return self._key_readers[key]

    def _node(self, terms: Terms) -> int:
        """Return the node of a value that must meet `terms`, adding one if there is none."""
        terms = self._document.without_bare_references(terms)
        if is_never(terms):
            terms = NEVER
        if terms not in self._nodes:
            if len(terms) > limits.SCHEMA_TERMS:
                raise TooComplexError(
                    f"over {limits.SCHEMA_TERMS:,} subschemas apply to one value of the schema"
                )
            self.terms.append(terms)
            self._nodes[terms] = len(self.terms) - 1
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
        if variant.checks not in self._constants:
            mentioned = self._document.constants_under(variant.checks)
            self._constants[variant.checks] = tuple(map(spell_json, mentioned))
        variant.constants = self._constants[variant.checks]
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

        self._key_count += len(named)
        variant = ObjectVariant(
            node,
            named,
            len(objects.order),
            required,
            others,
            frozenset(names),
            objects.min_size,
            objects.max_size,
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
        reader = self._key_reader(name)
        return Member(reader, self._node(terms), reader.texts[0])

    def _other_members(
        self, objects: Objects, keys: ValueSet, allows_any_key: bool
    ) -> Iterator[Member]:
        """Yield members for those of `keys` that the schema does not name."""
        strings = intersect(keys, Strings())
        if isinstance(strings, Constants):
            for key in map(str, strings.by_identity.values()):
                if key not in objects.named:
                    yield Member(self._key_reader(key), self._node(objects.value(key)))
        elif isinstance(strings, Strings):
            for group in self._split_by_patterns(objects, strings):
                terms, has_match = _value_terms(objects, group)
                reader = self._string_reader(group)
                is_usable = (allows_any_key or has_match) and not is_never(terms)
                if is_usable and not reader.is_empty:
                    yield Member(reader, self._node(terms))

    def _split_by_patterns(self, objects: Objects, keys: Strings) -> list[Strings]:
        """Split `keys` into groups, such that the keys of one group match the same patterns."""
        patterns = [pattern for rule in objects.rules for pattern, _ in rule.by_pattern]
        searching = {(pattern, True) for pattern in patterns if _searches_for_word(pattern)}
        groups = [keys]
        for pattern in dict.fromkeys(patterns):
            halves = []
            for group in groups:
                for is_wanted in (True, False):
                    halves.append(replace(group, patterns=group.patterns | {(pattern, is_wanted)}))
            if len(searching) > _MAX_COMBINED_WORDS:  # every combination of them has keys
                halves = [half for half in halves if len(half.patterns & searching) <= 1]
            groups = [half for half in halves if not self._string_reader(half).is_empty]
        return groups


def _searches_for_word(pattern: str) -> bool:
    return not pattern.startswith("^") and not surely_matches(pattern, "")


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
