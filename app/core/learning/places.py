"""Follows a record through its schema, to the subschemas that describe each of its values."""

from typing import Any

from castwell.app.core.outline import resolve

Subschema = dict[str, Any]
FieldPath = tuple[str, ...]  # the keys that lead to a value; a list adds none

_MAX_SUBSCHEMAS = 256  # for one value


class Place:
    """Where a value stands in a schema. It passes over what it cannot read, as an outline does."""

    def __init__(self, root: Any, schemas: list[Any], path: FieldPath = ()) -> None:
        self._root = root
        self.path = path
        self.own: list[Subschema] = [each for each in schemas if isinstance(each, dict)]
        self.schemas = _with_branches(root, self.own)
        self._members: dict[str, Place] = {}
        self._items: Place | None = None

    @classmethod
    def of(cls, root: Any) -> Place:
        return cls(root, [root])

    def member(self, key: str) -> Place:
        if key not in self._members:
            schemas = [
                each["properties"][key] for each in self.objects if key in each["properties"]
            ]
            schemas = schemas or self.values_of("additionalProperties")
            self._members[key] = Place(self._root, schemas, (*self.path, key))
        return self._members[key]

    def item(self, index: int = 0) -> Place:
        tuples = [each for each in self.values_of("prefixItems") if isinstance(each, list)]
        schemas = [each[index] for each in tuples if index < len(each)]
        if schemas:
            return Place(self._root, schemas, self.path)
        self._items = self._items or Place(self._root, self.values_of("items"), self.path)
        return self._items

    def at(self, path: FieldPath) -> Place:
        place = self
        for key in path:
            place = place.member(key) if place.objects else place.item().member(key)
        return place

    def values_of(self, keyword: str) -> list[Any]:
        return [each[keyword] for each in self.schemas if keyword in each]

    @property
    def objects(self) -> list[Subschema]:
        return [each for each in self.schemas if isinstance(each.get("properties"), dict)]

    @property
    def types(self) -> set[str]:
        stated = (each if isinstance(each, list) else [each] for each in self.values_of("type"))
        return {name for names in stated for name in names if isinstance(name, str)}

    @property
    def constants(self) -> list[Any]:
        enums = (each for each in self.values_of("enum") if isinstance(each, list))
        return self.values_of("const") + [constant for each in enums for constant in each]

    @property
    def allows_null(self) -> bool:
        if self.types or self.constants:
            return "null" in self.types or None in self.constants
        return not self.objects

    def lists(self, key: str) -> bool:
        return any(key in each["properties"] for each in self.objects)

    def branch_for(self, value: dict[str, Any]) -> Subschema:
        """Return the object that has most of the value's keys, and then the fewest others."""

        def merit(schema: Subschema) -> tuple[int, int]:
            return len(value.keys() & schema["properties"]), -len(schema["properties"])

        return max(self.objects, key=merit, default={"properties": {}})


def _with_branches(root: Any, schemas: list[Subschema]) -> list[Subschema]:
    pending: list[Any] = list(schemas)
    found: dict[int, Subschema] = {}
    while pending and len(found) < _MAX_SUBSCHEMAS:
        schema = pending.pop(0)
        if not isinstance(schema, dict) or id(schema) in found:
            continue
        found[id(schema)] = schema
        pending.append(resolve(root, schema.get("$ref")))
        for keyword in ("anyOf", "oneOf", "allOf"):
            if isinstance(schema.get(keyword), list):
                pending += schema[keyword][:_MAX_SUBSCHEMAS]
    return list(found.values())
