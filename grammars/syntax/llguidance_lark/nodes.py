"""A grammar as it is written. Offsets are for error messages, and do not make two nodes differ."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class _Located:
    offset: int = field(compare=False)


@dataclass(frozen=True)
class Literal(_Located):
    text: str


@dataclass(frozen=True)
class Regex(_Located):
    pattern: str


@dataclass(frozen=True)
class Substring(_Located):
    """Any run of consecutive chunks."""

    chunks: tuple[str, ...]


@dataclass(frozen=True)
class RuleName(_Located):
    name: str


@dataclass(frozen=True)
class TerminalName(_Located):
    name: str


@dataclass(frozen=True)
class Sequence(_Located):
    parts: tuple[Node, ...]


@dataclass(frozen=True)
class Choice(_Located):
    parts: tuple[Node, ...]


@dataclass(frozen=True)
class Repetition(_Located):
    body: Node
    min_count: int
    max_count: int | None


@dataclass(frozen=True)
class Intersection(_Located):
    parts: tuple[Node, ...]


@dataclass(frozen=True)
class Negation(_Located):
    body: Node


@dataclass(frozen=True)
class Lexeme(_Located):
    """A rule's body that its options make one terminal."""

    body: Node
    is_lazy: bool


@dataclass(frozen=True)
class Stopped(_Located):
    """A rule's body that ends at a text which is no part of it."""

    body: Node
    stop: str


@dataclass(frozen=True)
class Json(_Located):
    schema: str
    is_terminal: bool  # as a numeric `%regex` is, and `%json` is not


@dataclass(eq=False)
class Definitions:
    """A whole grammar, or the one inside a `%lark`."""

    offset: int
    rules: dict[str, Node] = field(default_factory=dict)
    terminals: dict[str, Node] = field(default_factory=dict)
    ignored: list[Node] = field(default_factory=list)
    ignores_once: bool = False
    ignores_at_start: bool = False


Node = (
    Literal
    | Regex
    | Substring
    | RuleName
    | TerminalName
    | Sequence
    | Choice
    | Repetition
    | Intersection
    | Negation
    | Lexeme
    | Stopped
    | Json
    | Definitions
)
