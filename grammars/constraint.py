"""What a caller asks the text to be, and the errors for what cannot be given."""

from typing import Literal

import msgspec

Kind = Literal["json", "regex", "grammar", "choice", "structural_tag"]
Syntax = Literal["gbnf", "lark"]

JSON_WORDS = ("true", "false", "null")
PYTHON_WORDS = ("True", "False", "None")

_MAX_NAMED_RULES = 10


class Notation(msgspec.Struct, frozen=True, kw_only=True):
    """How the members of an object are written. The defaults are JSON's.

    Backslashes escape between `"` or `'`. Any other string is raw, up to its quote or, if it has
    none, up to `after_value`.
    """

    before_key: str = ""
    key_quote: str = '"'
    after_key: str = ": "
    quote: str = '"'
    words: tuple[str, str, str] = JSON_WORDS
    after_value: str = ""
    comma: str = ", "


class ArgumentSyntax(msgspec.Struct, frozen=True):
    """How a model writes a tool's arguments, from the end of its name, if not as JSON."""

    opening: str
    closing: str
    top: Notation
    nested: Notation = Notation()  # within an argument's own brackets
    sorts_keys: bool = False


class Constraint(msgspec.Struct, frozen=True):
    """The key of the grammar cache. Whatever the caller gave as JSON is held as its text."""

    kind: Kind
    source: str
    syntax: Syntax | None = None
    extra_keys: bool = False
    argument_syntax: ArgumentSyntax | None = None  # the model writes this, and the text is JSON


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
