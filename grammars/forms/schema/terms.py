"""Conditions on a value, written as references to a document's subschemas."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Not:
    terms: Terms


# A value must meet all of these. A number stands for the subschema with that number.
Terms = tuple[int | Not, ...]

ANY: Terms = ()
_FALSE = Not(ANY)
NEVER: Terms = (_FALSE,)


def is_never(terms: Terms) -> bool:
    return _FALSE in terms


def negate(terms: Terms) -> Terms:
    match terms:
        case (Not(negated),):
            return negated
    return (Not(terms),)


def conjoin(*parts: Terms) -> Terms:
    return tuple(dict.fromkeys(term for part in parts for term in part))
