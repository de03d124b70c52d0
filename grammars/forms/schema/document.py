"""A caller's schema, read and validated: its subschemas, and what its references point to."""

from itertools import islice
from typing import Any

import jsonschema_rs
import msgspec

from castwell.grammars.constraint import ConstraintError
from castwell.grammars.forms.schema import dialects
from castwell.grammars.forms.schema.dialects import Schema, subschemas
from castwell.grammars.forms.schema.malformed import explain_malformed, quoted
from castwell.grammars.forms.schema.pointers import find_pointers
from castwell.grammars.forms.schema.references import Linker
from castwell.grammars.forms.schema.terms import ANY, NEVER, Terms
from castwell.grammars.forms.schema.validators import Validators
from castwell.grammars.forms.schema.visits import VisitCounter

_MAX_SEARCHED_SUBSCHEMAS = 100
_MAX_CONSTANTS = 32


class Document:
    """Each subschema that is not a boolean has a number, which is its index in `schemas`."""

    def __init__(self, source: str) -> None:
        root = _decode(source)
        find_pointers(root)  # first of all, for its limit on nesting
        declared = dialects.declared_dialect(root)
        dialect = declared or dialects.DEFAULT_DIALECT
        self.validators = Validators(root, dialect.validator_id)
        self.has_dynamic_scope = False
        self._originals: list[Schema] = []
        self._targets: dict[tuple[int, str], Schema | bool] = {}
        if isinstance(root, dict):
            if declared is None:
                root.pop("$schema", None)
            try:
                linked = Linker(root, dialect, needs_respelling=declared is None)
            except AttributeError, TypeError, ValueError:
                self._validate()  # the schema is malformed, which the validator describes best
                raise
            self.has_dynamic_scope = linked.has_dynamic_scope
            self._originals = linked.originals
            self._targets = linked.targets

        self.schemas = list(map(dialect.effective_keywords, self._originals))
        self._index_originals()
        pointers = find_pointers(root)  # again, as respelling moves subschemas
        for number, original in enumerate(self._originals):
            self.validators.sources[number] = pointers[id(original)]
        self.in_use = VisitCounter(self).run()  # the subschemas that the root leads to
        self._validate()
        self.root = self.terms(root)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state
        self._index_originals()

    def _index_originals(self) -> None:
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

    def without_bare_references(self, terms: Terms) -> Terms:
        """Put its target in place of a subschema that only refers, so that many share one node."""
        while len(terms) == 1 and isinstance(terms[0], int) and not self.has_dynamic_scope:
            if self.schemas[terms[0]].keys() - dialects.ANNOTATIONS != {"$ref"}:
                break
            terms = self.target(terms[0], "$ref")
        return terms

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
            for _, inner in subschemas(schema, dialects.APPLICATORS):
                numbers.append(self.number_of(inner))
            if "$ref" in schema:
                numbers += [term for term in self.target(number, "$ref") if isinstance(term, int)]
        return constants[:_MAX_CONSTANTS]

    def where(self, number: int) -> str:
        source = self.validators.sources[number]
        if isinstance(source, str):
            return f"#{source}"
        return "a constant"

    def _validate(self) -> None:
        try:
            self.validators.whole()
        except jsonschema_rs.ValidationError as error:
            raise explain_malformed(error) from None


def _decode(source: str) -> Schema | bool:
    try:
        root = msgspec.json.decode(source)
    except msgspec.DecodeError as error:
        raise ConstraintError(f"the schema is not JSON: {error}") from None
    if not isinstance(root, dict | bool):
        raise ConstraintError(f"a schema is an object or a boolean, not {quoted(root)}")
    return root
