"""A caller's schema, read and validated: its subschemas, and what its references point to."""

import json
from itertools import islice
from typing import TYPE_CHECKING, Any, cast

import jsonschema_rs
import msgspec
from referencing import Registry
from referencing.exceptions import Unresolvable

from castwell.grammars import limits
from castwell.grammars.constraint import ConstraintError, TooComplexError
from castwell.grammars.forms.schema import dialects
from castwell.grammars.forms.schema.dialects import REFERENCES, Schema, subschemas
from castwell.grammars.forms.schema.openapi import respell
from castwell.grammars.forms.schema.pointers import child_pointer, pointer_to
from castwell.grammars.forms.schema.repairs import repair
from castwell.grammars.forms.schema.terms import ANY, NEVER, Terms
from castwell.grammars.forms.schema.validators import ROOT_URI, Validators

if TYPE_CHECKING:
    from referencing._core import Resolver

_DYNAMIC_ANCHORS = {"$dynamicRef": "$dynamicAnchor", "$recursiveRef": "$recursiveAnchor"}
_MAX_OPEN_SUBSCHEMAS = 4 * limits.NESTING
_MAX_MESSAGE_CHARACTERS = 300
_MAX_QUOTED_CHARACTERS = 40
_MAX_SEARCHED_SUBSCHEMAS = 100
_MAX_CONSTANTS = 32


class Document:
    """Each subschema that is not a boolean has a number, which is its index in `schemas`."""

    def __init__(self, source: str) -> None:
        self._root = _decode(source)
        _find_pointers(self._root)  # first of all, for its limit on nesting
        declared = dialects.declared_dialect(self._root)
        self._dialect = declared or dialects.DEFAULT_DIALECT
        self._needs_respelling = declared is None
        if declared is None and isinstance(self._root, dict):
            self._root.pop("$schema", None)

        self.validators = Validators(self._root, self._dialect.validator_id)
        self.schemas: list[Schema] = []  # without the keywords that the dialect ignores
        self.has_dynamic_scope = False  # whether some reference's target depends on the path to it
        self._originals: list[Schema] = []
        self._numbers: dict[int, int] = {}  # by the `id` of the original
        self._repaired: set[int] = set()  # likewise
        self._targets: dict[tuple[int, str], Schema | bool] = {}
        try:
            self._find_subschemas()
        except AttributeError, TypeError, ValueError:
            self._validate()  # the schema is malformed, which the validator describes best
            raise

        pointers = _find_pointers(self._root)  # again, as respelling moves subschemas
        for number, original in enumerate(self._originals):
            self.validators.sources[number] = pointers[id(original)]
        self.in_use = _EffortCheck(self).run()  # the subschemas that the root leads to
        self._validate()
        self.root = self.terms(self._root)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state
        self._numbers = {id(schema): number for number, schema in enumerate(self._originals)}

    def number_of(self, schema: Schema) -> int:
        return self._numbers[id(schema)]

    def terms(self, schema: Schema | bool) -> Terms:
        if isinstance(schema, dict):
            return (self.number_of(schema),)
        return ANY if schema else NEVER

    def target(self, number: int, keyword: str) -> Terms:
        """Return what the reference under `keyword` in a subschema points to."""
        return self.terms(self._targets[number, keyword])

    def add_constant(self, value: object) -> Terms:
        """Add a subschema that allows only `value`."""
        number = len(self.schemas)
        self.schemas.append({"const": value})
        self.validators.sources[number] = self.schemas[number]
        return (number,)

    def constants_under(self, terms: Terms) -> list[object]:
        """Return the first few values that `const` and `enum` list, in or under these terms."""
        constants: list[object] = []
        numbers = [term for term in terms if isinstance(term, int)]
        for number in islice(numbers, _MAX_SEARCHED_SUBSCHEMAS):  # grows as it goes
            schema = self.schemas[number]
            constants += schema.get("enum", [])[:_MAX_CONSTANTS]
            if "const" in schema:
                constants.append(schema["const"])
            inner = [each for _, each in subschemas(schema, dialects.APPLICATORS)]
            if "$ref" in schema:
                inner.append(self._targets[number, "$ref"])
            numbers += [self.number_of(each) for each in inner if isinstance(each, dict)]
        return constants[:_MAX_CONSTANTS]

    def where(self, number: int) -> str:
        source = self.validators.sources[number]
        if isinstance(source, str):
            return f"#{source}"
        return "a constant"

    def _find_subschemas(self) -> None:
        create_resource = self._dialect.specification.create_resource
        self._repair(self._root)
        resource = create_resource(self._root)
        registry = Registry().with_resource(ROOT_URI, resource).crawl()  # or each lookup would
        pending = [(self._root, registry.resolver(ROOT_URI).in_subresource(resource))]
        while pending:
            references = []
            while pending:
                schema, resolver = pending.pop()
                if not isinstance(schema, dict) or id(schema) in self._numbers:
                    continue
                number = self._add(schema)
                for _, inner in subschemas(schema, dialects.SUBSCHEMA_KEYWORDS):
                    pending.append((inner, resolver.in_subresource(create_resource(inner))))
                for keyword in REFERENCES:
                    if keyword in self.schemas[number]:
                        references.append((number, keyword, resolver))
            # References may lead to subschemas that nothing else does.
            pending = [self._resolve(*reference) for reference in references]
            for target, _ in pending:
                self._repair(target)

    def _repair(self, outermost: Schema | bool) -> None:
        pending = [outermost]
        while pending:
            schema = pending.pop()
            if not isinstance(schema, dict) or id(schema) in self._repaired:
                continue
            self._repaired.add(id(schema))
            repair(schema, cast(Schema, self._root))
            if self._needs_respelling:
                respell(schema)
            pending += [inner for _, inner in subschemas(schema, dialects.SUBSCHEMA_KEYWORDS)]

    def _add(self, schema: Schema) -> int:
        number = len(self.schemas)
        self._numbers[id(schema)] = number
        self._originals.append(schema)
        self.schemas.append(self._dialect.effective_keywords(schema))
        return number

    def _resolve(
        self, number: int, keyword: str, resolver: Resolver[Any]
    ) -> tuple[Schema | bool, Resolver[Any]]:
        """Record a reference's target, and return it with the resolver for references inside it."""
        reference = self.schemas[number][keyword]
        try:
            resolved = resolver.lookup(reference)
        except Unresolvable:
            pointer = _find_pointers(self._root)[id(self._originals[number])]
            raise ConstraintError(
                f"invalid schema at #{pointer}/{keyword}: "
                f"{reference!r} is not in the schema, and nothing is fetched"
            ) from None
        target = resolved.contents
        if self._has_rival_targets(keyword, target):
            # The target depends on the path taken, so only the whole document can be judged.
            self.has_dynamic_scope = True
            target = True
        self._targets[number, keyword] = target
        return target, resolved.resolver

    def _has_rival_targets(self, keyword: str, target: Schema | bool) -> bool:
        anchor = _DYNAMIC_ANCHORS.get(keyword)
        if anchor is None or not isinstance(target, dict) or anchor not in target:
            return False
        rivals = [schema for schema in self._originals if schema.get(anchor) == target[anchor]]
        return len(rivals) > 1

    def _validate(self) -> None:
        try:
            self.validators.whole()
        except jsonschema_rs.ValidationError as error:
            pointer = pointer_to(error.instance_path)
            message = error.message[:_MAX_MESSAGE_CHARACTERS]
            raise ConstraintError(f"invalid schema at #{pointer}: {message}") from None


class _EffortCheck:
    """Refuses what would make a validator loop, overflow its stack or take exponential time."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._visits: dict[int, dict[object, int]] = {}
        self._open: set[int] = set()

    def run(self) -> list[int]:
        """Return the subschemas that were reached."""
        if self._document.schemas:
            self.count_visits(0, chain=())
        return list(self._visits)

    def count_visits(self, number: int, chain: tuple[int, ...]) -> dict[object, int]:
        """Count the subschemas tried on the value itself (None), and on each value inside it.

        `chain` has the subschemas that led to this one without going inside the value.
        """
        document = self._document
        if number in chain:
            raise ConstraintError(
                f"invalid schema at {document.where(number)}: its $ref leads straight back to it"
            )
        if len(self._open) > _MAX_OPEN_SUBSCHEMAS or len(chain) > limits.NESTING:
            raise TooComplexError(
                f"over {limits.NESTING} references follow one another at {document.where(number)}"
            )
        if number in self._visits or number in self._open:
            return self._visits.get(number, {})

        self._open.add(number)
        totals: dict[object, int] = {None: 1}
        for other in self._applied_in_place(number):
            for label, visits in self.count_visits(other, (*chain, number)).items():
                totals[label] = totals.get(label, 0) + visits
        for label, inner in subschemas(document.schemas[number], dialects.CHILD_APPLICATORS):
            inner_visits = self.count_visits(document.number_of(inner), chain=())
            totals[label] = totals.get(label, 0) + max(inner_visits.values(), default=0)
        if max(totals.values()) > limits.VALIDATION_VISITS:
            raise TooComplexError(
                f"validating a value at {document.where(number)} "
                f"may take over {limits.VALIDATION_VISITS:,} subschemas"
            )
        self._open.remove(number)
        self._visits[number] = totals
        return totals

    def _applied_in_place(self, number: int) -> list[int]:
        document = self._document
        schema = document.schemas[number]
        found = []
        for _, inner in subschemas(schema, dialects.IN_PLACE_APPLICATORS):
            found.append(document.number_of(inner))
        for keyword in REFERENCES:
            if keyword in schema:
                target = document.target(number, keyword)
                found += [term for term in target if isinstance(term, int)]
        return found


def _decode(source: str) -> Schema | bool:
    try:
        root = msgspec.json.decode(source)
    except msgspec.DecodeError as error:
        raise ConstraintError(f"the schema is not JSON: {error}") from None
    if not isinstance(root, dict | bool):
        quoted = json.dumps(root)[:_MAX_QUOTED_CHARACTERS]
        raise ConstraintError(f"a schema is an object or a boolean, not {quoted}")
    return root


def _find_pointers(root: Schema | bool) -> dict[int, str]:
    """Return the JSON Pointer of each array and object, by its `id`."""
    if isinstance(root, bool):
        return {}
    pointers = {}
    pending: list[tuple[Schema | list[Any], str, int]] = [(root, "", 0)]
    while pending:
        value, pointer, depth = pending.pop()
        if depth > limits.NESTING:
            raise TooComplexError(f"the schema is nested more than {limits.NESTING} deep")
        pointers[id(value)] = pointer
        children = value.items() if isinstance(value, dict) else enumerate(value)
        for step, child in children:
            if isinstance(child, (dict, list)):
                pending.append((child, child_pointer(pointer, step), depth + 1))
    return pointers
