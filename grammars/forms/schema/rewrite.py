"""Rewrites subschemas to alternatives, by applying the keywords that combine other subschemas.

The result is always equivalent. Where it would grow too large, the keyword is left as a check.
"""

from dataclasses import replace
from itertools import chain

from castwell.grammars.forms.schema.alternatives import (
    ANYTHING,
    Algebra,
    Alternative,
    Alternatives,
    CircularError,
    unite,
)
from castwell.grammars.forms.schema.dialects import REFERENCES, Schema
from castwell.grammars.forms.schema.document import Document
from castwell.grammars.forms.schema.keywords import constant_alternatives, own_alternatives
from castwell.grammars.forms.schema.rivals import Rivals
from castwell.grammars.forms.schema.terms import ANY, Not, Terms
from castwell.grammars.forms.schema.value_sets import Objects, having, lacking

_NOT_OBJECTS = [each for each in ANYTHING if not isinstance(each.values, Objects)]


class Rewriter:
    """Methods for a keyword narrow `current`. Their `check` is the subschema that has it."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.algebra = Algebra(document.validators, self.rewrite)
        self._finished: dict[Terms, Alternatives] = {ANY: ANYTHING}
        self._in_progress: set[Terms] = set()

    def begin(self) -> None:
        self._in_progress.clear()
        self.algebra.begin()

    def rewrite(self, terms: Terms) -> Alternatives:
        if terms in self._finished:
            return self._finished[terms]
        if terms in self._in_progress:
            raise CircularError
        self._in_progress.add(terms)
        try:
            if len(terms) == 1 and isinstance(terms[0], int):
                alternatives = self._rewrite_subschema(terms[0])
            else:
                alternatives = self._rewrite_conjunction(terms)
        finally:
            self._in_progress.remove(terms)
        self._finished[terms] = alternatives
        return alternatives

    def _rewrite_conjunction(self, terms: Terms) -> Alternatives:
        current = ANYTHING
        for term in terms:
            if isinstance(term, int):
                current = self._meet(current, (term,))
        for term in terms:  # negations go last, to subtract from as little as possible
            if isinstance(term, Not):
                current = self.algebra.subtract(current, term.terms)
        return current

    def _rewrite_subschema(self, number: int) -> Alternatives:
        schema = self.document.schemas[number]
        current = own_alternatives(self.document, number)
        leading_keys: set[str] = set()  # those that subschemas written before `properties` bring
        for keyword in schema:
            if keyword == "properties":
                leading_keys = _ordered_keys(current).difference(schema["properties"])
            current = self._apply(current, number, keyword)
        if leading_keys:
            return [_with_keys_first(alternative, leading_keys) for alternative in current]
        return current

    def _apply(self, current: Alternatives, number: int, keyword: str) -> Alternatives:
        document = self.document
        schema = document.schemas[number]
        value = schema[keyword]
        check = (number,)
        match keyword:
            case _ if keyword in REFERENCES:
                return self._meet(current, document.target(number, keyword))
            case "const":
                constant = constant_alternatives(document, [value])
                return self.algebra.intersect(current, constant, check)
            case "enum":
                constants = constant_alternatives(document, value)
                return self.algebra.intersect(current, constants, check)
            case "allOf":
                for inner in value:
                    current = self._meet(current, document.terms(inner))
            case "anyOf":
                branches = [self.rewrite(document.terms(inner)) for inner in value]
                return self.algebra.intersect(current, unite(chain(*branches)), check)
            case "oneOf":
                return self._one_of(current, [document.terms(inner) for inner in value], check)
            case "not":
                return self.algebra.subtract(current, document.terms(value))
            case "if" if "then" in schema or "else" in schema:
                return self._if_then_else(current, schema, check)
            case "dependencies" | "dependentRequired" | "dependentSchemas":
                return self._dependencies(current, value, check)
        return current

    def _meet(self, current: Alternatives, terms: Terms) -> Alternatives:
        return self.algebra.intersect(current, self.rewrite(terms), terms)

    def _one_of(self, current: Alternatives, choices: list[Terms], check: Terms) -> Alternatives:
        """Each branch is what meets its own choice, less what meets any other."""
        overlapping = [self._meet(current, terms) for terms in choices]
        branches = self._exclusive_branches(overlapping, choices)
        if branches is None:
            branches = self.algebra.with_checks(list(chain(*overlapping)), check)
        input_count = len(current) + sum(len(self.rewrite(terms)) for terms in choices)
        united = unite(branches)
        if len(united) > input_count + self.algebra.max_growth:
            return self.algebra.with_checks(current, check)
        return united

    def _exclusive_branches(
        self, overlapping: list[Alternatives], choices: list[Terms]
    ) -> Alternatives | None:
        """Return None as soon as they grow too many."""
        rivals = Rivals([self.rewrite(terms) for terms in choices], self.rewrite)
        found: Alternatives = []
        growth = 0
        for index, alternatives in enumerate(overlapping):
            for alternative in alternatives:
                pieces = [alternative]
                for rival in rivals.of(alternative.values):
                    if rival != index and pieces:
                        pieces = self.algebra.subtract(pieces, choices[rival])
                    if growth + len(pieces) - 1 > self.algebra.max_growth:
                        return None
                growth += len(pieces) - 1
                found += pieces
        return found

    def _if_then_else(self, current: Alternatives, schema: Schema, check: Terms) -> Alternatives:
        condition = self.document.terms(schema["if"])
        # A condition only tests keys, so it has no say in which are generated or in what order.
        tests = [_without_steering(alternative) for alternative in self.rewrite(condition)]
        passing = self.algebra.intersect(current, tests, condition)
        tested_keys = _ordered_keys(self.rewrite(condition))
        failing = [_owning(each, tested_keys) for each in self.algebra.subtract(current, condition)]
        passing = self._meet(passing, self.document.terms(schema.get("then", True)))
        failing = self._meet(failing, self.document.terms(schema.get("else", True)))
        united = unite(passing + failing)
        if len(united) > len(current) + self.algebra.max_growth:
            return self.algebra.with_checks(current, check)
        return united

    def _dependencies(
        self, current: Alternatives, by_key: dict[str, list[str] | Schema | bool], check: Terms
    ) -> Alternatives:
        """A value either lacks each key, or has it and meets what the key depends on."""
        for name, dependency in by_key.items():
            present = self.algebra.intersect(current, [Alternative(having(name))], check)
            if isinstance(dependency, list):
                having_all = Objects(dict.fromkeys(dependency, ANY), frozenset(dependency))
                present = self.algebra.intersect(present, [Alternative(having_all)], check)
            else:
                present = self._meet(present, self.document.terms(dependency))
            without_key = [*_NOT_OBJECTS, Alternative(lacking(name))]
            absent = self.algebra.intersect(current, without_key, check)
            if len(absent) + len(present) > self.algebra.max_growth:
                return self.algebra.with_checks(current, check)
            current = absent + present
        return current


def _ordered_keys(alternatives: Alternatives) -> set[str]:
    keys: set[str] = set()
    for values, _ in alternatives:
        if isinstance(values, Objects):
            keys.update(values.order)
    return keys


def _with_keys_first(alternative: Alternative, names: set[str]) -> Alternative:
    values, checks = alternative
    if not isinstance(values, Objects):
        return alternative
    order = sorted(values.order, key=lambda name: name not in names)
    return Alternative(replace(values, order=tuple(order)), checks)


def _owning(alternative: Alternative, names: set[str]) -> Alternative:
    """Let an object have these keys, although only another subschema lists them."""
    values, checks = alternative
    if not isinstance(values, Objects):
        return alternative
    return Alternative(replace(values, borrowed=values.borrowed - names), checks)


def _without_steering(alternative: Alternative) -> Alternative:
    values, checks = alternative
    if not isinstance(values, Objects):
        return alternative
    return Alternative(replace(values, order=(), has_key_list=False, is_open=False), checks)
