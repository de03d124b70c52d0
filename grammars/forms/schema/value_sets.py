"""Sets of JSON values, each of one type or else a list of scalars, and their intersection.

The values inside an array or an object stay as `Terms`, to be rewritten when needed. That keeps
recursion finite.
"""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from castwell.grammars.forms.schema.numbers import Numbers, common_multiple, exact
from castwell.grammars.forms.schema.strings import Strings, may_match, surely_matches
from castwell.grammars.forms.schema.terms import ANY, NEVER, Terms, conjoin, is_never

Scalar = None | bool | int | float | str


def identity(value: object) -> object:
    """Return something hashable that is equal for values that JSON Schema calls equal."""
    if isinstance(value, list):
        return "array", *map(identity, value)
    if isinstance(value, dict):
        return frozenset((key, identity(inner)) for key, inner in value.items())
    if isinstance(value, bool):
        return "boolean", value
    return value


def as_number(value: Scalar) -> Fraction | None:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return exact(value)
    return None


@dataclass(frozen=True)
class Constants:
    """Scalars listed one by one. The keys tell them apart as JSON does: 1 is 1.0, but not true."""

    by_identity: dict[object, Scalar]

    @classmethod
    def of(cls, *values: Scalar) -> Constants:
        return cls({identity(value): value for value in values})


class Contains(NamedTuple):
    """How many of an array's items must meet `terms`."""

    terms: Terms
    min_count: int = 1
    max_count: int | None = None
    first_index: int = 0  # earlier items do not count


@dataclass(frozen=True)
class Arrays:
    prefix: tuple[Terms, ...] = ()
    rest: Terms = ANY
    min_size: int = 0
    max_size: int | None = None
    is_unique: bool = False
    contains: tuple[Contains, ...] = ()

    def item(self, index: int) -> Terms:
        if index < len(self.prefix):
            return self.prefix[index]
        return self.rest


class KeyRule(NamedTuple):
    """What one subschema says of the values of keys that it does not name."""

    by_pattern: tuple[tuple[str, Terms], ...]  # `patternProperties`
    otherwise: Terms  # `additionalProperties`

    def terms(self, name: str) -> Terms:
        if any(surely_matches(pattern, name) for pattern, _ in self.by_pattern):
            return self.pattern_terms(name)
        return conjoin(self.pattern_terms(name), self.otherwise)

    def pattern_terms(self, name: str) -> Terms:
        matched = [terms for pattern, terms in self.by_pattern if may_match(pattern, name)]
        return conjoin(*matched)


@dataclass(frozen=True)
class Objects:
    # Has every required key. The terms include what `rules` say of the key.
    named: dict[str, Terms] = field(default_factory=dict)
    required: frozenset[str] = frozenset()
    rules: tuple[KeyRule, ...] = ()
    key_terms: Terms = ANY  # `propertyNames`
    min_size: int = 0
    max_size: int | None = None
    # The rest steers generation and has no bearing on validity.
    order: tuple[str, ...] = ()  # of the keys under `properties`
    has_key_list: bool = False  # whether the schema seems to list all the keys that it wants
    is_open: bool = False  # whether it says in so many words that others may come
    # Keys that it has only to break another subschema's rule for them, as `oneOf` can demand.
    borrowed: frozenset[str] = frozenset()

    def value(self, name: str) -> Terms:
        if name in self.named:
            return self.named[name]
        return conjoin(*[rule.terms(name) for rule in self.rules])


def having(name: str, terms: Terms = ANY) -> Objects:
    return Objects({name: terms}, required=frozenset([name]))


def lacking(name: str) -> Objects:
    return Objects({name: NEVER})


ValueSet = Constants | Numbers | Strings | Arrays | Objects


def intersect(left: ValueSet, right: ValueSet) -> ValueSet | None:
    """Return what is in both, or None if it is plain that nothing is."""
    both: Strings | Arrays | Objects | None = None
    match left, right:
        case Constants(), _:
            return _constants_in(left, right)
        case _, Constants():
            return _constants_in(right, left)
        case Numbers(), Numbers():
            return _intersect_numbers(left, right)
        case Strings(), Strings():
            both = _intersect_strings(left, right)
        case Arrays(), Arrays():
            both = _intersect_arrays(left, right)
        case Objects(), Objects():
            both = _intersect_objects(left, right)
    if both is None or _are_crossed(both.min_size, both.max_size):
        return None
    return both


def _constants_in(constants: Constants, other: ValueSet) -> Constants | None:
    kept = {key: value for key, value in constants.by_identity.items() if _has(other, key, value)}
    if not kept:
        return None
    if isinstance(other, Numbers) and other.is_integer:  # 2.0 must then be spelled 2
        kept = {key: int(value or 0) for key, value in kept.items()}
    return Constants(kept)


def _has(values: ValueSet, key: object, value: Scalar) -> bool:
    match values:
        case Constants():
            return key in values.by_identity
        case Numbers():
            number = as_number(value)
            return number is not None and number in values
        case Strings():
            return isinstance(value, str) and value in values
    return False


def _intersect_numbers(left: Numbers, right: Numbers) -> Numbers | None:
    minimums = [bound for bound in (left.minimum, right.minimum) if bound is not None]
    both = Numbers(
        minimum=max(minimums, default=None),
        maximum=_lower(left.maximum, right.maximum),
        multiple_of=common_multiple(left.multiple_of, right.multiple_of),
        not_multiple_of=left.not_multiple_of | right.not_multiple_of,
        excluded=left.excluded | right.excluded,
        is_integer=left.is_integer or right.is_integer,
    )
    if _are_crossed(both.minimum, both.maximum):
        return None
    for divisor in both.not_multiple_of:
        if both.multiple_of and both.multiple_of % divisor == 0:
            return None
    return both


def _intersect_strings(left: Strings, right: Strings) -> Strings:
    return Strings(
        min_size=max(left.min_size, right.min_size),
        max_size=_lower(left.max_size, right.max_size),
        patterns=left.patterns | right.patterns,
        formats=left.formats | right.formats,
        excluded=left.excluded | right.excluded,
    )


def _intersect_arrays(left: Arrays, right: Arrays) -> Arrays:
    indexes = range(max(len(left.prefix), len(right.prefix)))
    return Arrays(
        prefix=tuple(conjoin(left.item(index), right.item(index)) for index in indexes),
        rest=conjoin(left.rest, right.rest),
        min_size=max(left.min_size, right.min_size),
        max_size=_lower(left.max_size, right.max_size),
        is_unique=left.is_unique or right.is_unique,
        contains=tuple(dict.fromkeys(left.contains + right.contains)),
    )


def _intersect_objects(left: Objects, right: Objects) -> Objects | None:
    names = left.named | right.named
    both = Objects(
        named={name: conjoin(left.value(name), right.value(name)) for name in names},
        required=left.required | right.required,
        rules=tuple(dict.fromkeys(left.rules + right.rules)),
        key_terms=conjoin(left.key_terms, right.key_terms),
        min_size=max(left.min_size, right.min_size),
        max_size=_lower(left.max_size, right.max_size),
        order=tuple(dict.fromkeys(left.order + right.order)),
        has_key_list=left.has_key_list or right.has_key_list,
        is_open=left.is_open or right.is_open,
        borrowed=left.borrowed | right.borrowed,
    )
    if any(is_never(both.named[name]) for name in both.required):
        return None
    return both


def _lower[Bound: (int, Fraction)](left: Bound | None, right: Bound | None) -> Bound | None:
    if left is None:
        return right
    if right is None:
        return left
    return min(left, right)


def _are_crossed[Bound: (int, Fraction)](minimum: Bound | None, maximum: Bound | None) -> bool:
    return minimum is not None and maximum is not None and minimum > maximum
