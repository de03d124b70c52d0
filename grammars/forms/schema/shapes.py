"""What a schema is rewritten to: a union of shapes, each of one JSON type and free of logical keywords.

The values inside an array or an object stay as `Terms`, to be rewritten when needed. That keeps recursion finite.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import NamedTuple, TypeVar

from castwell.grammars.forms.schema.document import ANY, NEVER, Terms, conjoin, negate
from castwell.grammars.forms.schema.numbers import Numbers, common_multiple, exact
from castwell.grammars.forms.schema.strings import Strings, admits, surely

Scalar = None | bool | int | float | str
_Bound = TypeVar("_Bound", int, Fraction)


def identity(value: object) -> object:
    """Return something hashable that is equal for values that JSON Schema calls equal."""
    if isinstance(value, list):
        return "array", *map(identity, value)
    if isinstance(value, dict):
        return frozenset((key, identity(inner)) for key, inner in value.items())
    return ("boolean", value) if isinstance(value, bool) else value


@dataclass(frozen=True)
class Values:
    """Scalars listed one by one. The keys tell them apart as JSON does: 1 is 1.0, but not true."""

    by_identity: dict[object, Scalar]

    @classmethod
    def of(cls, *values: Scalar) -> Values:
        return cls({identity(value): value for value in values})


class Contains(NamedTuple):
    terms: Terms
    least: int = 1
    most: int | None = None
    first_index: int = 0  # earlier items do not count


@dataclass(frozen=True)
class Arrays:
    prefix: tuple[Terms, ...] = ()
    rest: Terms = ANY
    least: int = 0
    most: int | None = None
    unique: bool = False
    contains: tuple[Contains, ...] = ()

    def item(self, index: int) -> Terms:
        return self.prefix[index] if index < len(self.prefix) else self.rest


class KeyRule(NamedTuple):
    """What one subschema says of keys that it does not name."""

    by_pattern: tuple[tuple[str, Terms], ...]
    otherwise: Terms

    def terms(self, name: str) -> Terms:
        matched = any(surely(pattern, True, name) for pattern, _ in self.by_pattern)
        return conjoin(self.pattern_terms(name), ANY if matched else self.otherwise)

    def pattern_terms(self, name: str) -> Terms:
        return conjoin(
            *(terms for pattern, terms in self.by_pattern if not surely(pattern, False, name))
        )


@dataclass(frozen=True)
class Objects:
    named: dict[str, Terms] = field(
        default_factory=dict
    )  # includes every required key, and what `rules` add
    required: frozenset[str] = frozenset()
    rules: tuple[KeyRule, ...] = ()
    key_names: Terms = ANY
    least: int = 0
    most: int | None = None
    # The rest steers generation and has no bearing on validity.
    order: tuple[str, ...] = ()  # of the keys under `properties`
    lists_keys: bool = False
    invites_keys: bool = False

    def value(self, name: str) -> Terms:
        return (
            self.named[name]
            if name in self.named
            else conjoin(*(rule.terms(name) for rule in self.rules))
        )


def having(name: str, terms: Terms = ANY) -> Objects:
    return Objects({name: terms}, frozenset([name]))


def lacking(name: str) -> Objects:
    return Objects({name: NEVER})


Structure = Values | Numbers | Strings | Arrays | Objects


class Shape(NamedTuple):
    structure: Structure
    checks: Terms = ANY  # what the structure cannot express; judged when the value closes


EVERYTHING: tuple[Structure, ...] = (
    Numbers(),
    Strings(),
    Values.of(None, True, False),
    Objects(),
    Arrays(),
)


def intersect(left: Structure, right: Structure) -> Structure | None:
    """Return what is in both, or None if it is plain that nothing is."""
    if isinstance(right, Values) and not isinstance(left, Values):
        left, right = right, left
    both: Structure
    match left, right:
        case Values(), _:
            as_integer = isinstance(right, Numbers) and right.as_integer
            kept = {
                key: value for key, value in left.by_identity.items() if _admits(right, key, value)
            }
            return (
                Values({key: int(v or 0) if as_integer else v for key, v in kept.items()})
                if kept
                else None
            )
        case Numbers(), Numbers():
            low = max((bound for bound in (left.low, right.low) if bound is not None), default=None)
            high, step = _lower(left.high, right.high), common_multiple(left.step, right.step)
            off_steps, excluded = left.off_steps | right.off_steps, left.excluded | right.excluded
            if (low is not None and high is not None and low > high) or any(
                step and not step % o for o in off_steps
            ):
                return None
            return Numbers(
                low, high, step, off_steps, excluded, left.as_integer or right.as_integer
            )
        case Strings(), Strings():
            both = Strings(
                patterns=left.patterns | right.patterns,
                formats=left.formats | right.formats,
                excluded=left.excluded | right.excluded,
            )
        case Arrays(), Arrays():
            size = max(len(left.prefix), len(right.prefix))
            both = Arrays(
                prefix=tuple(conjoin(left.item(index), right.item(index)) for index in range(size)),
                rest=conjoin(left.rest, right.rest),
                unique=left.unique or right.unique,
                contains=tuple(dict.fromkeys(left.contains + right.contains)),
            )
        case Objects(), Objects():
            both = Objects(
                named={
                    name: conjoin(left.value(name), right.value(name))
                    for name in left.named | right.named
                },
                required=left.required | right.required,
                rules=tuple(dict.fromkeys(left.rules + right.rules)),
                key_names=conjoin(left.key_names, right.key_names),
                order=tuple(dict.fromkeys(left.order + right.order)),
                lists_keys=left.lists_keys or right.lists_keys,
                invites_keys=left.invites_keys or right.invites_keys,
            )
            if any(NEVER[0] in both.named[name] for name in both.required):
                return None
        case _:
            return None
    least, most = max(left.least, right.least), _lower(left.most, right.most)
    return None if most is not None and least > most else replace(both, least=least, most=most)


def _lower(left: _Bound | None, right: _Bound | None) -> _Bound | None:
    return right if left is None else left if right is None else min(left, right)


def _admits(structure: Structure, key: object, value: Scalar) -> bool:
    match structure:
        case Values():
            return key in structure.by_identity
        case Numbers():
            return (
                isinstance(value, int | float)
                and not isinstance(value, bool)
                and exact(value) in structure
            )
        case Strings():
            return isinstance(value, str) and admits(structure, value)
    return False


def violations(
    shape: Numbers | Strings | Arrays | Objects, within: Structure
) -> Iterator[Structure | None]:
    """Yield the ways for a value of `within`, of the same type, to be outside `shape`. None is one with no shape."""
    if isinstance(shape, Numbers):
        if shape.low is not None:
            yield Numbers(high=shape.low, excluded=frozenset([shape.low]))
        if shape.high is not None:
            yield Numbers(low=shape.high, excluded=frozenset([shape.high]))
        if shape.step:
            yield Numbers(off_steps=frozenset([shape.step]))
        yield from (Numbers(step=step) for step in shape.off_steps)
        yield from (Numbers(low=value, high=value) for value in shape.excluded)
        return
    if shape.least:
        yield type(shape)(most=shape.least - 1)
    if shape.most is not None:
        yield type(shape)(least=shape.most + 1)
    if isinstance(shape, Strings):
        yield from (
            Strings(patterns=frozenset([(pattern, not found)]))
            for pattern, found in sorted(shape.patterns)
        )
        if shape.excluded:
            yield Values.of(*shape.excluded)
        if shape.formats - (within.formats if isinstance(within, Strings) else frozenset()):
            yield None
    elif isinstance(shape, Arrays) and isinstance(within, Arrays):
        yield from _array_violations(shape, within)
    elif isinstance(shape, Objects) and isinstance(within, Objects):
        yield from _object_violations(shape, within)


def _array_violations(shape: Arrays, within: Arrays) -> Iterator[Arrays | None]:
    for index, terms in enumerate(shape.prefix):
        if not _implies(within.item(index), terms):
            yield Arrays(prefix=(*[ANY] * index, negate(terms)), least=index + 1)
    if not all(
        _implies(terms, shape.rest) for terms in (*within.prefix[len(shape.prefix) :], within.rest)
    ):
        yield Arrays(contains=(Contains(negate(shape.rest), first_index=len(shape.prefix)),))
    for contains in shape.contains:
        if contains.least:
            yield Arrays(contains=(contains._replace(least=0, most=contains.least - 1),))
        if contains.most is not None:
            yield Arrays(contains=(contains._replace(least=contains.most + 1, most=None),))
    if shape.unique and not within.unique:
        yield None


def _object_violations(shape: Objects, within: Objects) -> Iterator[Objects | None]:
    yield from map(lacking, sorted(shape.required - within.required))
    for name in shape.named | within.named:
        if not _implies(within.value(name), shape.value(name)):
            yield having(name, negate(shape.value(name)))
    closed = KeyRule((), NEVER) in within.rules
    if (not closed and set(shape.rules) - set(within.rules)) or not _implies(
        within.key_names, shape.key_names
    ):
        yield None


def _implies(terms: Terms, others: Terms) -> bool:
    return NEVER[0] in terms or all(other in terms for other in others)
