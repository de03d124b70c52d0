"""Lark grammars, read by Lark itself."""

from pathlib import PurePath

from lark.exceptions import LarkError
from lark.lexer import PatternStr, TerminalDef
from lark.load_grammar import load_grammar, stdlib_loader

from grammars.constraint import ConstraintError
from grammars.expr import ROOT, Call, Expr, Lexeme, Repeat, Rules, Text, alt, seq
from grammars.syntax.regex import is_lazy, parse_regex

_LIBRARIES = ("common", "unicode")


def parse_lark(source: str) -> Rules:
    try:
        grammar, _ = load_grammar(source, "<grammar>", [_import_library], False)
        terminals, productions, ignored = grammar.compile(["start"], set())
    except LarkError as error:
        raise ConstraintError(f"invalid Lark grammar: {error}".strip()) from None

    # The prefix keeps a caller's names apart from ours.
    rules: Rules = {f":{terminal.name}": _terminal(terminal) for terminal in terminals}
    gap = [Repeat(alt(*(Call(f":{name}") for name in ignored)))] if ignored else []
    options: dict[str, list[Expr]] = {}
    for production in productions:
        parts: list[Expr] = []
        for symbol in production.expansion:
            if symbol.is_term and f":{symbol.name}" not in rules:
                raise ConstraintError(f"invalid Lark grammar: terminal {symbol.name} has no pattern")
            parts += [*gap, Call(f":{symbol.name}")] if symbol.is_term else [Call(f":{symbol.name}")]
        options.setdefault(f":{production.origin.name}", []).append(seq(*parts))
    if ":start" not in options:
        raise ConstraintError("invalid Lark grammar: there is no rule named `start`")
    return {ROOT: seq(Call(":start"), *gap), **rules, **{name: alt(*bodies) for name, bodies in options.items()}}


def _terminal(terminal: TerminalDef) -> Expr:
    if isinstance(terminal.pattern, PatternStr) and not terminal.pattern.flags:
        return Text(terminal.pattern.value)
    pattern = terminal.pattern.to_regexp()
    try:
        return Lexeme(parse_regex(pattern), is_lazy(pattern))
    except ConstraintError as error:
        raise ConstraintError(f"in terminal {terminal.user_repr()}: {error}") from None


def _import_library(base_path: object, path: str) -> tuple[object, str]:
    """Lark would otherwise look for the import among the server's files."""
    name = ".".join(PurePath(path).with_suffix("").parts)
    if name not in _LIBRARIES:
        raise ConstraintError(f"invalid Lark grammar: cannot import `{name}`, only {' and '.join(_LIBRARIES)}")
    return stdlib_loader(None, path)
