"""Refuses what would make a validator loop, overflow its stack or take exponential time."""

from typing import TYPE_CHECKING

from castwell.grammars import limits
from castwell.grammars.constraint import ConstraintError, TooComplexError
from castwell.grammars.forms.schema import dialects
from castwell.grammars.forms.schema.dialects import REFERENCES, subschemas

if TYPE_CHECKING:
    from castwell.grammars.forms.schema.document import Document

_MAX_OPEN_SUBSCHEMAS = 4 * limits.NESTING


class VisitCounter:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._visits: dict[int, dict[object, int]] = {}
        self._open: set[int] = set()

    def run(self) -> list[int]:
        """Return the subschemas that were reached."""
        if self._document.schemas:
            self._count_visits(0, chain=())
        return list(self._visits)

    def _count_visits(self, number: int, chain: tuple[int, ...]) -> dict[object, int]:
        """Count the subschemas tried on the value itself (None), and on each value inside it.

        `chain` has the subschemas that led to this one without going inside the value.
        """
        document = self._document
        if number in chain:
            raise ConstraintError(
                f"invalid schema at {document.where(number)}: its $ref leads straight back to it"
            )
        if len(self._open) > _MAX_OPEN_SUBSCHEMAS or len(chain) > limits.NESTING:
            raise TooComplexError(
                f"over {limits.NESTING} references follow one another at {document.where(number)}"
            )
        if number in self._visits or number in self._open:
            return self._visits.get(number, {})

        self._open.add(number)
        totals: dict[object, int] = {None: 1}
        for other in self._applied_in_place(number):
            for label, visits in self._count_visits(other, (*chain, number)).items():
                totals[label] = totals.get(label, 0) + visits
        for label, inner in subschemas(document.schemas[number], dialects.CHILD_APPLICATORS):
            inner_visits = self._count_visits(document.number_of(inner), chain=())
            totals[label] = totals.get(label, 0) + max(inner_visits.values(), default=0)
        if max(totals.values()) > limits.VALIDATION_VISITS:
            raise TooComplexError(
                f"validating a value at {document.where(number)} "
                f"may take over {limits.VALIDATION_VISITS:,} subschemas"
            )
        self._open.remove(number)
        self._visits[number] = totals
        return totals

    def _applied_in_place(self, number: int) -> list[int]:
        document = self._document
        schema = document.schemas[number]
        found = []
        for _, inner in subschemas(schema, dialects.IN_PLACE_APPLICATORS):
            found.append(document.number_of(inner))
        for keyword in REFERENCES:
            if keyword in schema:
                target = document.target(number, keyword)
                found += [term for term in target if isinstance(term, int)]
        return found
