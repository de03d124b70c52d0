"""Lists the ways in which a value can be outside a set."""

from collections.abc import Iterator
from dataclasses import replace

from castwell.grammars.forms.schema.numbers import Numbers
from castwell.grammars.forms.schema.strings import Strings
from castwell.grammars.forms.schema.terms import ANY, NEVER, Terms, is_never, negate
from castwell.grammars.forms.schema.value_sets import (
    Arrays,
    Constants,
    Contains,
    KeyRule,
    Objects,
    ValueSet,
    having,
    lacking,
)

_NO_OTHER_KEYS = KeyRule(by_pattern=(), otherwise=NEVER)


def violations(
    values: Numbers | Strings | Arrays | Objects, within: ValueSet
) -> Iterator[ValueSet | None]:
    """Yield a set for each way that a value of `within`, of the same type, can be outside `values`.

    None stands for a way that no set expresses, so that only a check can tell.
    """
    if isinstance(values, Numbers):
        yield from _number_violations(values)
        return
    if values.min_size:
        yield type(values)(max_size=values.min_size - 1)
    if values.max_size is not None:
        yield type(values)(min_size=values.max_size + 1)
    match values, within:
        case Strings(), Strings():
            yield from _string_violations(values, within)
        case Arrays(), Arrays():
            yield from _array_violations(values, within)
        case Objects(), Objects():
            yield from _object_violations(values, within)


def _number_violations(numbers: Numbers) -> Iterator[Numbers]:
    if numbers.minimum is not None:
        yield Numbers(maximum=numbers.minimum, excluded=frozenset([numbers.minimum]))
    if numbers.maximum is not None:
        yield Numbers(minimum=numbers.maximum, excluded=frozenset([numbers.maximum]))
    if numbers.multiple_of:
        yield Numbers(not_multiple_of=frozenset([numbers.multiple_of]))
    for divisor in numbers.not_multiple_of:
        yield Numbers(multiple_of=divisor)
    for value in numbers.excluded:
        yield Numbers(minimum=value, maximum=value)


def _string_violations(strings: Strings, within: Strings) -> Iterator[Strings | Constants | None]:
    for pattern, is_wanted in sorted(strings.patterns):
        yield Strings(patterns=frozenset([(pattern, not is_wanted)]))
    if strings.excluded:
        yield Constants.of(*strings.excluded)
    if strings.formats - within.formats:
        yield None


def _array_violations(arrays: Arrays, within: Arrays) -> Iterator[Arrays | None]:
    for index, terms in enumerate(arrays.prefix):
        if not _implies(within.item(index), terms):
            earlier_items = (ANY,) * index
            yield Arrays(prefix=(*earlier_items, negate(terms)), min_size=index + 1)
    rest_start = len(arrays.prefix)
    later_items = (*within.prefix[rest_start:], within.rest)
    if not all(_implies(terms, arrays.rest) for terms in later_items):
        yield Arrays(contains=(Contains(negate(arrays.rest), first_index=rest_start),))
    for contains in arrays.contains:
        if contains.min_count:
            too_few = contains._replace(min_count=0, max_count=contains.min_count - 1)
            yield Arrays(contains=(too_few,))
        if contains.max_count is not None:
            too_many = contains._replace(min_count=contains.max_count + 1, max_count=None)
            yield Arrays(contains=(too_many,))
    if arrays.is_unique and not within.is_unique:
        yield None


def _object_violations(objects: Objects, within: Objects) -> Iterator[Objects | None]:
    for name in sorted(objects.required - within.required):
        yield lacking(name)
    for name in objects.named | within.named:
        if _implies(within.value(name), objects.value(name)):
            continue
        breaking = having(name, negate(objects.value(name)))
        if name not in within.named:
            breaking = replace(breaking, borrowed=frozenset([name]))
        yield breaking
    can_break_rule = _NO_OTHER_KEYS not in within.rules and set(objects.rules) - set(within.rules)
    if can_break_rule or not _implies(within.key_terms, objects.key_terms):
        yield None


def _implies(terms: Terms, others: Terms) -> bool:
    return is_never(terms) or all(other in terms for other in others)
