"""Numbers a schema's subschemas, repairing each, and finds what its references point to."""

from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from referencing import Registry
from referencing.exceptions import Unresolvable

from castwell.grammars.constraint import ConstraintError
from castwell.grammars.forms.schema.dialects import (
    REFERENCES,
    Dialect,
    Schema,
    all_subschemas,
    walk,
)
from castwell.grammars.forms.schema.openapi import respell
from castwell.grammars.forms.schema.pointers import find_pointers
from castwell.grammars.forms.schema.repairs import repair, respell_patterns
from castwell.grammars.forms.schema.validators import ROOT_URI

if TYPE_CHECKING:
    from referencing._core import Resolver

_DYNAMIC_ANCHORS = {"$dynamicRef": "$dynamicAnchor", "$recursiveRef": "$recursiveAnchor"}


class Linker:
    def __init__(self, root: Schema, dialect: Dialect, needs_respelling: bool) -> None:
        self.originals: list[Schema] = []  # by number
        self.targets: dict[tuple[int, str], Schema | bool] = {}  # by number and keyword
        self.has_dynamic_scope = False  # whether some reference's target depends on the path to it
        self._root = root
        self._dialect = dialect
        self._needs_respelling = needs_respelling
        self._repaired: set[int] = set()  # by `id`
        self._numbered: set[int] = set()  # likewise

        self._repair(root)
        resource = dialect.create_resource(root)
        # Unless it is crawled now, every lookup crawls it again.
        registry = Registry().with_resource(ROOT_URI, resource).crawl()
        self._root_resolver = registry.resolver(ROOT_URI).in_subresource(resource)
        pending: list[tuple[Schema | bool, Resolver[Any]]] = [(root, self._root_resolver)]
        while pending:  # references may lead to subschemas that nothing else does
            pending = [self._resolve(*reference) for reference in self._number(pending)]
            for target, _ in pending:
                self._repair(target)

    def _repair(self, outermost: Schema | bool) -> None:
        for schema in walk(outermost, self._repaired):
            repair(schema, self._root)
            respell_patterns(schema)
            if isinstance(schema.get("description"), str):  # half the bytes of a large schema
                del schema["description"]
            if self._needs_respelling:
                respell(schema)

    def _number(
        self, pending: list[tuple[Schema | bool, Resolver[Any]]]
    ) -> list[tuple[int, str, Resolver[Any]]]:
        """Number these subschemas and all inside them. Return the references that they have."""
        create_resource = self._dialect.specification.create_resource
        references = []
        while pending:
            schema, resolver = pending.pop()
            if not isinstance(schema, dict) or id(schema) in self._numbered:
                continue
            self._numbered.add(id(schema))
            number = len(self.originals)
            self.originals.append(schema)
            for inner in all_subschemas(schema):
                pending.append((inner, resolver.in_subresource(create_resource(inner))))
            for keyword in REFERENCES:
                if keyword in schema and keyword in self._dialect.effective_keywords(schema):
                    references.append((number, keyword, resolver))
        return references

    def _resolve(
        self, number: int, keyword: str, resolver: Resolver[Any]
    ) -> tuple[Schema | bool, Resolver[Any]]:
        """Record a reference's target, and return it with the resolver for references inside it."""
        schema = self.originals[number]
        try:
            resolved = resolver.lookup(schema[keyword])
        except Unresolvable:
            pointer = find_pointers(self._root)[id(schema)]
            raise ConstraintError(
                f"invalid schema at #{pointer}/{keyword}: "
                f"{schema[keyword]!r} is not in the schema, and nothing is fetched"
            ) from None
        target = resolved.contents
        if self._has_rival_targets(keyword, target):
            if self._pin_to_root(schema, keyword, target[_DYNAMIC_ANCHORS[keyword]]):
                return self._resolve(number, "$ref", resolver)
            # The target depends on the path taken, so only the whole document can be judged.
            self.has_dynamic_scope = True
            target = True
        self.targets[number, keyword] = target
        return target, resolved.resolver

    def _has_rival_targets(self, keyword: str, target: Schema | bool) -> bool:
        anchor = _DYNAMIC_ANCHORS.get(keyword)
        if anchor is None or not isinstance(target, dict) or anchor not in target:
            return False
        rivals = [schema for schema in self.originals if schema.get(anchor) == target[anchor]]
        return len(rivals) > 1

    def _pin_to_root(self, schema: Schema, keyword: str, anchor: str | bool) -> bool:
        """Every path begins at the root. If that has the anchor, make the reference a plain one."""
        root_uri = self._root.get("$id", "").rstrip("#")
        fragment = f"#{anchor}" if keyword == "$dynamicRef" else "#"
        is_dynamic = anchor is not False and schema[keyword].endswith(fragment)
        if not is_dynamic or ":" not in root_uri or "$ref" in schema:
            return False
        try:
            outermost = self._root_resolver.lookup(fragment).contents
        except Unresolvable:
            return False
        if outermost.get(_DYNAMIC_ANCHORS[keyword]) != anchor:
            return False
        del schema[keyword]
        schema["$ref"] = f"{root_uri}#{quote(find_pointers(self._root)[id(outermost)])}"
        return True
