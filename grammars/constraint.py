"""What a caller asks the text to be, and the errors for what cannot be given."""

from typing import Literal

import msgspec

Kind = Literal["json", "regex", "grammar", "choice"]
Syntax = Literal["gbnf", "lark"]

_MAX_NAMED_RULES = 10


class Constraint(msgspec.Struct, frozen=True):
    """The key of the grammar cache. A schema or a list of choices is held as its JSON text."""

    kind: Kind
    source: str
    syntax: Syntax | None = None
    extra_keys: bool = False


class ConstraintError(Exception):
    """The constraint is at fault, so the same request would fail again."""

    code = "invalid_constraint"


class UnsatisfiableError(ConstraintError):
    code = "unsatisfiable_constraint"


def never_ending_message(rules: list[str]) -> str:
    """Say why a grammar is unsatisfiable."""
    listed = ", ".join(f"`{name}`" for name in rules[:_MAX_NAMED_RULES])
    return f"no text matches the grammar: {listed} can never end"


class TooComplexError(ConstraintError):
    code = "constraint_too_complex"


class EngineUnavailableError(ConstraintError):
    code = "engine_unavailable"


class DeadEndError(ConstraintError):
    code = "no_conforming_text"


class BudgetTooSmallError(ConstraintError):
    code = "max_tokens_too_small"


class SandboxKilledError(Exception):
    """Something outside the server is at fault, such as a shortage of memory."""
