"""Rewrites subschemas to unions of shapes.

The result is always equivalent. Where a union would grow too large, the keyword is left as a check instead.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from castwell.grammars.constraint import TooComplexError
from castwell.grammars.forms.schema.document import ANY, REFERENCES, Document, Not, Terms, conjoin
from castwell.grammars.forms.schema.keywords import constants, own_shapes
from castwell.grammars.forms.schema.numbers import Numbers, exact
from castwell.grammars.forms.schema.shapes import (
    EVERYTHING,
    Arrays,
    Objects,
    Shape,
    Structure,
    Values,
    having,
    intersect,
    lacking,
    violations,
)
from castwell.grammars.forms.schema.strings import Strings

_ALL = [Shape(structure) for structure in EVERYTHING]
_NOT_OBJECTS = [shape for shape in _ALL if not isinstance(shape.structure, Objects)]
_MOST_SUBTRACTIONS = 60_000
_LOOK_DEPTH = 3  # how far into two containers to look for a reason why no value can be both


class _CircularError(Exception):
    """Looking into a container led back to a subschema that is still being rewritten."""


class Rewriter:
    def __init__(self, document: Document, growth: int = 48) -> None:
        """`growth` is how many alternatives one step may add."""
        self.document, self._growth = document, growth
        self._known: dict[Terms, list[Shape]] = {ANY: _ALL}
        self._busy: set[Terms] = set()
        self._looks = self._subtractions = 0

    def shapes(self, terms: Terms) -> list[Shape]:
        if terms not in self._known:
            if terms in self._busy:
                raise _CircularError
            self._busy.add(terms)
            try:
                self._known[terms] = self._rewrite(terms)
            finally:
                self._busy.remove(terms)
        return self._known[terms]

    def _rewrite(self, terms: Terms) -> list[Shape]:
        if len(terms) == 1 and isinstance(terms[0], int):
            return self._subschema(terms[0])
        shapes = _ALL
        for term in sorted(
            terms, key=lambda term: isinstance(term, Not)
        ):  # subtract from as little as possible
            if isinstance(term, Not):
                shapes = self._without(shapes, term.terms)
            else:
                shapes = self._both(shapes, self.shapes((term,)), (term,))
        return shapes

    def _subschema(self, number: int) -> list[Shape]:
        schema = self.document.schemas[number]
        shapes = own_shapes(self.document, number)
        own_order = tuple(schema.get("properties", ()))
        earlier: list[str] = []  # keys that subschemas written before `properties` bring
        seen_properties = False
        for keyword in schema:
            seen_properties |= keyword == "properties"
            shapes = self._apply(shapes, number, keyword)
            if not seen_properties:
                earlier = [
                    name for shape in shapes for name in getattr(shape.structure, "order", ())
                ]
        if moved := set(earlier).difference(own_order):
            shapes = [_with_keys_first(shape, moved) for shape in shapes]
        return shapes

    def _apply(self, shapes: list[Shape], number: int, keyword: str) -> list[Shape]:
        document, here = self.document, (number,)
        schema = document.schemas[number]
        value = schema[keyword]

        def meeting(shapes: list[Shape], inner: Any) -> list[Shape]:
            return self._both(shapes, self.shapes(document.terms(inner)), document.terms(inner))

        def either(options: list[list[Shape]], plain_count: int) -> list[Shape]:
            united = self._union(shape for option in options for shape in option)
            return (
                united if len(united) <= plain_count + self._growth else self.checked(shapes, here)
            )

        match keyword:
            case _ if keyword in REFERENCES:
                return self._both(
                    shapes, self.shapes(target := document.targets[number, keyword]), target
                )
            case "const" | "enum":
                return self._both(
                    shapes,
                    list(constants(document, [value] if keyword == "const" else value)),
                    here,
                )
            case "allOf":
                for inner in value:
                    shapes = meeting(shapes, inner)
            case "anyOf":
                return self._both(
                    shapes, self._union(s for inner in value for s in meeting(_ALL, inner)), here
                )
            case "oneOf":
                options = overlapping = [meeting(shapes, inner) for inner in value]
                for index, inner in enumerate(value):
                    options = [
                        option if other == index else self._without(option, document.terms(inner))
                        for other, option in enumerate(options)
                    ]
                if sum(map(len, options)) > sum(map(len, overlapping)) + self._growth:
                    options = [self.checked(option, here) for option in overlapping]
                return either(
                    options, len(shapes) + sum(len(meeting(_ALL, inner)) for inner in value)
                )
            case "not":
                return self._without(shapes, document.terms(value))
            case "if" if "then" in schema or "else" in schema:
                # A condition only tests keys, so it has no say in which are generated or in what order.
                condition = list(map(_unlisted, self.shapes(document.terms(value))))
                passing = self._both(shapes, condition, document.terms(value))
                failing = self._without(shapes, document.terms(value))
                options = [
                    meeting(passing, schema.get("then", True)),
                    meeting(failing, schema.get("else", True)),
                ]
                return either(options, len(shapes))
            case "dependencies" | "dependentRequired" | "dependentSchemas":
                for name, needs in value.items():
                    present = self._both(shapes, [Shape(having(name))], here)
                    if isinstance(needs, list):
                        present = self._both(
                            present,
                            [Shape(Objects(dict.fromkeys(needs, ANY), frozenset(needs)))],
                            here,
                        )
                    else:
                        present = meeting(present, needs)
                    united = (
                        self._both(shapes, [*_NOT_OBJECTS, Shape(lacking(name))], here) + present
                    )
                    if len(united) > self._growth:
                        return self.checked(shapes, here)
                    shapes = united
        return shapes

    def _both(self, shapes: list[Shape], others: list[Shape], check: Terms) -> list[Shape]:
        """Intersect. If that gives too many alternatives, leave `others` to `check`."""
        if shapes is _ALL or others is _ALL:
            return others if shapes is _ALL else shapes
        found: list[Shape] = []
        for shape in shapes:
            for other in others:
                if not self._apart(shape.structure, other.structure, _LOOK_DEPTH) and (
                    structure := intersect(shape.structure, other.structure)
                ):
                    found += self.checked([Shape(structure, shape.checks)], other.checks)
            if len(found) > len(shapes) + len(others) + self._growth:
                return self.checked(shapes, check)
        return self._union(found)

    def _without(self, shapes: list[Shape], terms: Terms) -> list[Shape]:
        others, check = self.shapes(terms), (Not(terms),)
        found: list[Shape] = []
        for shape in shapes:
            pieces: list[Shape] = [shape]
            unshaped: list[Shape] = []
            for other in others:
                outcomes = [
                    (piece, rest) for piece in pieces for rest in self._subtract(piece, other)
                ]
                pieces = [rest for _, rest in outcomes if rest]
                unshaped += [piece for piece, rest in outcomes if rest is None]
                if len(found) + len(pieces) + len(unshaped) > len(shapes) + self._growth:
                    pieces, unshaped = [], [shape]
                    break
            found += pieces + self.checked(unshaped, check)
        return self._union(found)

    def _subtract(self, shape: Shape, other: Shape) -> Iterator[Shape | None]:
        """Yield the parts of `shape` outside `other`, and None if there is one that only a check can tell."""
        structure, removed = shape.structure, other.structure
        self._subtractions += 1
        if self._growth and self._subtractions > _MOST_SUBTRACTIONS:
            raise TooComplexError("the schema's negations multiply")
        if self._apart(structure, removed, _LOOK_DEPTH):
            yield shape
        elif isinstance(structure, Values):
            inside = intersect(structure, removed)
            gone = self.checked([Shape(inside)], other.checks) if inside else []
            keys = (
                gone[0].structure.by_identity
                if gone and isinstance(gone[0].structure, Values)
                else {}
            )
            if kept := {
                key: value for key, value in structure.by_identity.items() if key not in keys
            }:
                yield Shape(Values(kept))
        elif isinstance(removed, Values):
            values = removed.by_identity.values()
            numbers = frozenset(
                exact(v) for v in values if isinstance(v, int | float) and not isinstance(v, bool)
            )
            texts = frozenset(value for value in values if isinstance(value, str))
            ways = Numbers(excluded=numbers), Strings(excluded=texts)
            yield from (
                Shape(part, shape.checks) for way in ways if (part := intersect(structure, way))
            )
        else:
            for way in violations(removed, structure):
                if way is None:
                    yield None
                elif not self._apart(structure, way, _LOOK_DEPTH) and (
                    part := intersect(structure, way)
                ):
                    yield from self.checked([Shape(part)], shape.checks)
            if set(other.checks) - set(shape.checks):
                yield None

    def checked(self, shapes: list[Shape], checks: Terms) -> list[Shape]:
        """Add checks. Listed values are judged here and now."""
        found = []
        for structure, earlier in shapes:
            if not isinstance(structure, Values):
                found.append(Shape(structure, conjoin(earlier, checks)))
            elif kept := {
                key: value
                for key, value in structure.by_identity.items()
                if self.document.validators.hold(earlier + checks, value)
            }:
                found.append(Shape(Values(kept)))
        return found

    def _apart(self, left: Structure, right: Structure, depth: int) -> bool:
        """Whether it is plain that no value is both."""
        if isinstance(left, Objects) and isinstance(right, Objects):
            inner = (
                (left.value(name), right.value(name)) for name in left.required | right.required
            )
        elif isinstance(left, Arrays) and isinstance(right, Arrays):
            needed = min(max(left.least, right.least), max(len(left.prefix), len(right.prefix)) + 1)
            inner = ((left.item(index), right.item(index)) for index in range(needed))
        else:
            return intersect(left, right) is None
        return depth > 0 and any(self._terms_apart(*pair, depth - 1) for pair in inner)

    def _terms_apart(self, left: Terms, right: Terms, depth: int) -> bool:
        if not left or not right or left == right or self._looks >= 2 * _LOOK_DEPTH:
            return False
        self._looks += (
            1  # rewriting what is inside looks further inside, without end if the schema recurs
        )
        try:
            if any(isinstance(term, Not) for term in left + right):
                return self._growth > 0 and not self.shapes(conjoin(left, right))
            pairs = (
                (one.structure, other.structure)
                for one in self.shapes(left)
                for other in self.shapes(right)
            )
            return all(self._apart(one, other, depth) for one, other in pairs)
        except _CircularError:
            return False
        finally:
            self._looks -= 1

    @staticmethod
    def _union(shapes: Iterable[Shape]) -> list[Shape]:
        """Put all listed values in one shape, and drop repeats."""
        values: dict[object, Any] = {}
        others: list[Shape] = []
        for shape in shapes:
            if isinstance(shape.structure, Values):
                values |= shape.structure.by_identity
            elif shape not in others[-64:]:
                others.append(shape)
        return [*others, Shape(Values(values))] if values else others


def _unlisted(shape: Shape) -> Shape:
    if not isinstance(shape.structure, Objects):
        return shape
    return Shape(
        replace(shape.structure, order=(), lists_keys=False, invites_keys=False), shape.checks
    )


def _with_keys_first(shape: Shape, names: set[str]) -> Shape:
    if not isinstance(shape.structure, Objects):
        return shape
    order = tuple(sorted(shape.structure.order, key=lambda name: name not in names))
    return Shape(replace(shape.structure, order=order), shape.checks)
