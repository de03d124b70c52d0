"""Gives a terminal its regular expression."""

import re

from castwell.grammars.automata import chars
from castwell.grammars.automata.determinize import (
    complement,
    determinize,
    intersection,
    self_contained,
)
from castwell.grammars.automata.expr import Automaton, Expr, Moves, Repeat, Text, alt, seq
from castwell.grammars.constraint import ConstraintError
from castwell.grammars.syntax import regex_classes
from castwell.grammars.syntax.llguidance_lark import nodes
from castwell.grammars.syntax.llguidance_lark.nodes import Node
from castwell.grammars.syntax.llguidance_lark.tokens import MistakeError, blamed_on
from castwell.grammars.syntax.regex import parse_regex

# The pieces in which Rust's regexes differ from Python's, and those that tell where a set is.
_RUST_PIECE = re.compile(
    r"""
      \\[xU] \{ (?P<code_point> [0-9a-fA-F]+ ) \}
    | \\.
    | (?P<posix> \[: \^? [a-z]+ :\] )
    | (?P<look> \(\? <? [=!] )
    | \[ \^? \]? | \] | && | -- | ~~
    """,
    re.DOTALL | re.VERBOSE,
)
_SET_OPERATORS = ("[", "&&", "--", "~~")
_WORD_ANCHORS = (r"\b", r"\B")
_POSIX_CLASSES = frozenset(
    {"alnum", "alpha", "ascii", "blank", "cntrl", "digit", "graph"}
    | {"lower", "print", "punct", "space", "upper", "word", "xdigit"}
)


class Patterns:
    """The terminals of one grammar."""

    def __init__(self, terminals: dict[str, Node]) -> None:
        self._terminals = terminals
        self._done: dict[tuple[str, bool], Expr] = {}
        self._open: set[str] = set()

    def of(self, node: Node, is_negated: bool = False) -> Expr:
        """Under a negation, a class such as `\\w` is all that any dialect takes it to mean."""
        with blamed_on(node.offset):
            match node:
                case nodes.Literal(text=text):
                    return Text(text)
                case nodes.Regex(pattern=pattern):
                    return _parse_rust_regex(pattern, is_negated)
                case nodes.Substring(chunks=chunks):
                    return _substrings(chunks)
                case nodes.TerminalName():
                    return self._named(node, is_negated)
                case nodes.Sequence(parts=parts):
                    return seq(*(self.of(part, is_negated) for part in parts))
                case nodes.Choice(parts=parts):
                    return alt(*(self.of(part, is_negated) for part in parts))
                case nodes.Intersection(parts=parts):
                    return intersection(*(self.of(part, is_negated) for part in parts))
                case nodes.Repetition(body=body):
                    return Repeat(self.of(body, is_negated), node.min_count, node.max_count)
                case nodes.Negation(body=body):
                    return complement(self.of(body, not is_negated))
        raise MistakeError(node.offset, f"{_describe(node)} cannot be part of a terminal")

    def _named(self, node: nodes.TerminalName, is_negated: bool) -> Expr:
        name = node.name
        if name not in self._terminals:
            raise MistakeError(node.offset, f"terminal {name} is not defined")
        if name in self._open:
            raise MistakeError(node.offset, f"terminal {name} refers to itself, as only a rule may")
        if (name, is_negated) not in self._done:
            self._open.add(name)
            self._done[name, is_negated] = self.of(self._terminals[name], is_negated)
            self._open.remove(name)
        return self._done[name, is_negated]


def _describe(node: Node) -> str:
    if isinstance(node, nodes.RuleName):
        return f"the rule `{node.name}`"
    if isinstance(node, nodes.Json):
        return "a numeric `%regex`" if node.is_terminal else "`%json`"
    return "`%lark`"


def _parse_rust_regex(pattern: str, is_negated: bool) -> Expr:
    expr = parse_regex(_respell_for_python(pattern), in_every_dialect=not is_negated)
    return self_contained(expr)


def _respell_for_python(pattern: str) -> str:
    is_in_set = False

    def respell(piece: re.Match[str]) -> str:
        nonlocal is_in_set
        text = piece.group()
        if piece["code_point"]:
            return rf"\u{{{piece['code_point']}}}"
        if not is_in_set:
            if piece["look"] or text in _WORD_ANCHORS:
                raise ConstraintError(f"`{text}`: llguidance's dialect has no look-arounds")
            is_in_set = text.startswith("[") and not piece["posix"]
        elif piece["posix"]:
            return _posix_members(text)
        elif text.startswith(_SET_OPERATORS):
            raise ConstraintError(f"`{text}` within a set is not supported; escape it")
        elif text == "]":
            is_in_set = False
        return text

    return _RUST_PIECE.sub(respell, pattern)


def _posix_members(spelled: str) -> str:
    name = spelled.strip("[:^]")
    if name not in _POSIX_CLASSES:
        raise ConstraintError(f"unknown class {spelled}")
    members = regex_classes.matching(f"[[:{name}:]]", ascii_only=True)
    if "^" in spelled:
        members = chars.invert(members)
    return regex_classes.spell_members(members)


def _substrings(chunks: tuple[str, ...]) -> Automaton:
    """State 0 leads into any chunk, and each other state is an offset in the whole text."""
    text = "".join(chunks)
    moves: list[Moves] = [((chars.of(text[offset]), offset + 1),) for offset in range(len(text))]
    moves.append(())
    boundaries = [0]
    for chunk in chunks:
        boundaries.append(boundaries[-1] + len(chunk))
    moves[0] = tuple(move for offset in boundaries for move in moves[offset])
    return determinize(Automaton(tuple(moves), frozenset(boundaries)))
