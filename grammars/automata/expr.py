"""The one notation that regexes, grammars and the engines' sketches are all expressed in."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from castwell.grammars.automata import chars


@dataclass(frozen=True, slots=True)
class Text:
    text: str


@dataclass(frozen=True, slots=True)
class Chars:
    """Any one character of a set."""

    ranges: chars.Ranges


@dataclass(frozen=True, slots=True)
class Seq:
    parts: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class Alt:
    """Any one of the parts. With no parts, it matches nothing."""

    parts: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class Repeat:
    body: Expr
    min_count: int = 0
    max_count: int | None = None
    is_lazy: bool = False  # matters only where the first match counts, as in Lark's terminals


@dataclass(frozen=True, slots=True)
class Look:
    """A look-around: takes no characters, and holds where `body` does (or does not) match."""

    body: Expr
    is_positive: bool = True
    is_behind: bool = False


@dataclass(frozen=True, slots=True)
class Lexeme:
    """A regular part of a grammar that is matched as a unit."""

    body: Expr


Moves = tuple[tuple[chars.Ranges, int], ...]  # sets of characters, and the state that each leads to


@dataclass(frozen=True, slots=True)
class Automaton:
    """A regular part of a grammar, given by its states. It starts in state 0."""

    moves: tuple[Moves, ...]
    accepting: frozenset[int]


@dataclass(frozen=True, slots=True)
class Call:
    """The text of another rule."""

    rule: str


Expr = Text | Chars | Seq | Alt | Repeat | Look | Lexeme | Automaton | Call
Rules = dict[str, Expr]


class Grammar(NamedTuple):
    rules: Rules  # what the cursor follows
    sketch: Rules  # the same or looser, for the engines


ROOT = "root"
EMPTY = Seq(())
ANY_CHAR = Chars(chars.EVERY)
ANY_TEXT = Repeat(ANY_CHAR)
START = Look(ANY_CHAR, is_positive=False, is_behind=True)
END = Look(ANY_CHAR, is_positive=False)


def seq(*parts: Expr) -> Expr:
    return parts[0] if len(parts) == 1 else Seq(parts)


def alt(*parts: Expr) -> Expr:
    return parts[0] if len(parts) == 1 else Alt(parts)


def optional(*parts: Expr) -> Expr:
    return Repeat(seq(*parts), 0, 1)


def walk(expr: Expr) -> Iterator[Expr]:
    """Yield `expr` and all that is nested in it, without following calls."""
    pending = [expr]
    while pending:
        current = pending.pop()
        yield current
        if isinstance(current, Seq | Alt):
            pending.extend(current.parts)
        elif isinstance(current, Repeat | Look | Lexeme):
            pending.append(current.body)


def map_parts(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Return `expr` with `change` applied to each expression directly inside it."""
    if isinstance(expr, Seq | Alt):
        return type(expr)(tuple(map(change, expr.parts)))
    if isinstance(expr, Repeat | Look | Lexeme):
        return replace(expr, body=change(expr.body))
    return expr
