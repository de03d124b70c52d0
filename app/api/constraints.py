"""The kinds of field that can hold a constraint. Bodies name them in many ways."""

from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from pydantic import AfterValidator, Field

from castwell.app.api import limits
from castwell.app.api.parsing import as_json_text
from castwell.grammars.bundled import bundled_grammar
from castwell.grammars.constraint import Constraint, Kind, Syntax

Schema = Annotated[
    Any,
    AfterValidator(as_json_text),
    Field(description="A JSON Schema: an object, a boolean, or either as a JSON string."),
]
Choices = Annotated[list[str], limits.items(limits.CHOICES, min_items=1)]


class ConstraintField(NamedTuple):
    param: str  # its name in the body
    kind: Kind | Literal["bundled"]
    value: Any  # None if it was not given
    syntax: Syntax | None = None

    def constraint(self, extra_keys: bool) -> Constraint:
        if self.kind == "bundled":
            return Constraint("grammar", bundled_grammar(self.value))
        source = self.value
        if not isinstance(source, str):
            source = msgspec.json.encode(source).decode()
        if self.kind in ("json", "structural_tag"):
            return Constraint(self.kind, source, extra_keys=extra_keys)
        return Constraint(self.kind, source, self.syntax)


def given(*fields: ConstraintField) -> list[ConstraintField]:
    return [field for field in fields if field.value is not None]


def only_one(*fields: ConstraintField) -> ConstraintField:
    """Raise ValueError, as a pydantic validator must, unless exactly one was given."""
    found = given(*fields)
    if len(found) != 1:
        *others, last = (f"`{field.param}`" for field in fields)
        raise ValueError(f"give exactly one of {', '.join(others)} and {last}")
    return found[0]
