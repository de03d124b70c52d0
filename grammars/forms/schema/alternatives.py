"""What a subschema is rewritten to, a list of alternatives, and set operations on such lists."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from castwell.grammars import limits
from castwell.grammars.constraint import TooComplexError
from castwell.grammars.forms.schema.negation import violations
from castwell.grammars.forms.schema.numbers import Numbers
from castwell.grammars.forms.schema.strings import Strings
from castwell.grammars.forms.schema.terms import ANY, Not, Terms, conjoin, is_never
from castwell.grammars.forms.schema.validators import Validators
from castwell.grammars.forms.schema.value_sets import (
    Arrays,
    Constants,
    Objects,
    Scalar,
    ValueSet,
    as_number,
    intersect,
)

_MAX_GROWTH = 48
_STEPS_WITH_GROWTH = 20_000
_KEYS_PER_STEP = 4
_PAIRS_PER_STEP = 8
_LOOK_DEPTH = 3  # how far into two containers to look for a reason why no value can be both
_MAX_NESTED_LOOKS = 2 * _LOOK_DEPTH
_REPEAT_WINDOW = 64  # a union compares an alternative with only this many before it


class Alternative(NamedTuple):
    """One way to meet a subschema: be in `values`, and pass `checks`."""

    values: ValueSet
    checks: Terms = ANY  # what the set cannot express; a validator judges it when the value closes


Alternatives = list[Alternative]  # a value must meet at least one

ANYTHING = [
    Alternative(Numbers()),
    Alternative(Strings()),
    Alternative(Constants.of(None, True, False)),
    Alternative(Objects()),
    Alternative(Arrays()),
]


class CircularError(Exception):
    """Looking into a container led back to a subschema that is still being rewritten."""


def unite(alternatives: Iterable[Alternative]) -> Alternatives:
    """Put all constants in one alternative, and drop repeats."""
    constants: dict[object, Scalar] = {}
    united: Alternatives = []
    for alternative in alternatives:
        if isinstance(alternative.values, Constants):
            constants |= alternative.values.by_identity
        elif alternative not in united[-_REPEAT_WINDOW:]:
            united.append(alternative)
    if constants:
        united.append(Alternative(Constants(constants)))
    return united


class Algebra:
    """Its results are exact. One that would add over `max_growth` alternatives uses a check."""

    def __init__(self, validators: Validators, rewrite: Callable[[Terms], Alternatives]) -> None:
        self._validators = validators
        self._rewrite = rewrite
        self.steps = 0
        self.begin()

    def begin(self) -> None:
        self.max_growth = _MAX_GROWTH
        self._first_step = self.steps
        self._nested_looks = 0

    def spend(self, steps: int) -> None:
        """Negations can multiply along a recursion. As checks they cannot."""
        self.steps += steps
        if self.steps - self._first_step > _STEPS_WITH_GROWTH:
            self.max_growth = 0
        if self.steps - self._first_step > limits.SCHEMA_STEPS:
            raise TooComplexError("the schema's logical keywords multiply")

    def with_checks(self, alternatives: Alternatives, checks: Terms) -> Alternatives:
        """Add checks. Constants are judged at once, so they never carry any."""
        found = []
        for values, earlier_checks in alternatives:
            if not isinstance(values, Constants):
                found.append(Alternative(values, conjoin(earlier_checks, checks)))
                continue
            kept = {}
            for key, value in values.by_identity.items():
                if self._validators.accept(earlier_checks + checks, value):
                    kept[key] = value
            if kept:
                found.append(Alternative(Constants(kept)))
        return found

    def intersect(self, left: Alternatives, right: Alternatives, check: Terms) -> Alternatives:
        """If that gives too many alternatives, keep `left` and enforce `right` with `check`."""
        if left is ANYTHING:
            return right
        if right is ANYTHING:
            return left
        found: Alternatives = []
        for one in left:
            self.spend(len(right) // _PAIRS_PER_STEP)
            for other in right:
                common = self._overlap(one.values, other.values)
                if common:
                    found += self.with_checks([Alternative(common, one.checks)], other.checks)
            if len(found) > len(left) + len(right) + self.max_growth:
                return self.with_checks(left, check)
        return unite(found)

    def subtract(self, alternatives: Alternatives, terms: Terms) -> Alternatives:
        """Remove the values that meet `terms`."""
        all_removed = self._rewrite(terms)
        max_count = len(alternatives) + self.max_growth
        found: Alternatives = []
        for alternative in alternatives:
            pieces = [alternative]
            needing_check: Alternatives = []
            for removed in all_removed:
                remaining = []
                for piece in pieces:
                    for part in self._parts_outside(piece, removed):
                        if part is None:
                            needing_check.append(piece)
                        else:
                            remaining.append(part)
                pieces = remaining
                if len(found) + len(pieces) + len(needing_check) > max_count:
                    pieces = []
                    needing_check = [alternative]
                    break
            found += pieces + self.with_checks(needing_check, (Not(terms),))
        return unite(found)

    def _parts_outside(
        self, piece: Alternative, removed: Alternative
    ) -> Iterator[Alternative | None]:
        """Yield the parts of `piece` outside `removed`, and None for one that needs a check."""
        self.spend(1)
        if self._are_disjoint(piece.values, removed.values, _LOOK_DEPTH):
            yield piece
        elif isinstance(piece.values, Constants):
            yield from self._constants_outside(piece.values, removed)
        elif isinstance(removed.values, Constants):
            for others in _all_but(removed.values):
                part = intersect(piece.values, others)
                if part:
                    yield Alternative(part, piece.checks)
        else:
            for violation in violations(removed.values, piece.values):
                if violation is None:
                    yield None
                    continue
                part = self._overlap(piece.values, violation)
                if part:
                    yield from self.with_checks([Alternative(part)], piece.checks)
            if set(removed.checks) - set(piece.checks):  # a value may fail just those checks
                yield None

    def _constants_outside(self, constants: Constants, removed: Alternative) -> Alternatives:
        kept = dict(constants.by_identity)
        common = intersect(constants, removed.values)
        if isinstance(common, Constants):
            for key, value in common.by_identity.items():
                if self._validators.accept(removed.checks, value):
                    del kept[key]
        if not kept:
            return []
        return [Alternative(Constants(kept))]

    def _overlap(self, left: ValueSet, right: ValueSet) -> ValueSet | None:
        """Intersect two sets, looking inside containers for a reason why that leaves nothing."""
        if isinstance(left, (Objects, Arrays)) and self._are_disjoint(left, right, _LOOK_DEPTH):
            return None
        common = intersect(left, right)
        if isinstance(common, Objects):
            self.spend(1 + len(common.named) // _KEYS_PER_STEP)
        return common

    def _are_disjoint(self, left: ValueSet, right: ValueSet, depth: int) -> bool:
        """Whether it is plain that no value is in both. Containers differ by a required value."""
        if isinstance(left, Objects) and isinstance(right, Objects):
            names = left.required | right.required
            pairs = ((left.value(name), right.value(name)) for name in names)
        elif isinstance(left, Arrays) and isinstance(right, Arrays):
            required_items = max(left.min_size, right.min_size)
            distinct_items = max(len(left.prefix), len(right.prefix)) + 1
            indexes = range(min(required_items, distinct_items))
            pairs = ((left.item(index), right.item(index)) for index in indexes)
        else:
            return intersect(left, right) is None
        return depth > 0 and any(self._are_terms_disjoint(*pair, depth - 1) for pair in pairs)

    def _are_terms_disjoint(self, left: Terms, right: Terms, depth: int) -> bool:
        if is_never(left) or is_never(right):
            return True
        if not left or not right or left == right or self._nested_looks >= _MAX_NESTED_LOOKS:
            return False
        # Rewriting what is inside looks further inside, without end if the schema recurs.
        self._nested_looks += 1
        try:
            if any(isinstance(term, Not) for term in left + right):
                return self.max_growth > 0 and not self._rewrite(conjoin(left, right))
            for one in self._rewrite(left):
                for other in self._rewrite(right):
                    if not self._are_disjoint(one.values, other.values, depth):
                        return False
            return True
        except CircularError:
            return False
        finally:
            self._nested_looks -= 1


def _all_but(constants: Constants) -> tuple[Numbers, Strings]:
    """Return the numbers and the strings that are not among `constants`."""
    values = constants.by_identity.values()
    numbers = frozenset(number for number in map(as_number, values) if number is not None)
    texts = frozenset(value for value in values if isinstance(value, str))
    return Numbers(excluded=numbers), Strings(excluded=texts)
