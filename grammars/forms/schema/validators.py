"""jsonschema-rs validators for a schema and its subschemas, built when first needed."""

from typing import Any, NoReturn
from urllib.parse import quote

import jsonschema_rs

from castwell.grammars.forms.schema.dialects import Schema
from castwell.grammars.forms.schema.terms import Not, Terms

ROOT_URI = "urn:castwell:schema"


class Validators:
    def __init__(self, root: Schema | bool, dialect_id: int) -> None:
        self._root = root
        self._dialect_id = dialect_id
        # For each subschema's number: its JSON Pointer, or a schema that stands alone.
        self.sources: dict[int, str | Schema] = {}
        self._whole: jsonschema_rs.Validator | None = None
        self._parts: dict[int, jsonschema_rs.Validator] = {}
        self._registry: jsonschema_rs.Registry | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the native objects, which cannot be pickled."""
        return {**self.__dict__, "_whole": None, "_parts": {}, "_registry": None}

    def whole(self) -> jsonschema_rs.Validator:
        if self._whole is None:
            self._whole = jsonschema_rs.validator_for(
                self._root, validate_formats=True, offline=True
            )
        return self._whole

    def accept(self, terms: Terms, value: object) -> bool:
        for term in terms:
            if isinstance(term, Not):
                if self.accept(term.terms, value):
                    return False
            elif not self._part(term).is_valid(value):
                return False
        return True

    def _part(self, number: int) -> jsonschema_rs.Validator:
        if number in self._parts:
            return self._parts[number]
        source = self.sources[number]
        if source == "":
            return self.whole()
        if isinstance(source, str):
            source = {"$ref": f"{ROOT_URI}#{quote(source)}"}
        if not self._registry:
            resources = [(ROOT_URI, self._root)]
            self._registry = jsonschema_rs.Registry(resources, self._dialect_id, _never_fetch)
        self._parts[number] = jsonschema_rs.validator_for(
            source, validate_formats=True, registry=self._registry, offline=True
        )
        return self._parts[number]


def _never_fetch(uri: str) -> NoReturn:
    raise ValueError(f"{uri} is outside the schema")
