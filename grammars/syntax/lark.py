"""Lark grammars, read by Lark itself."""

from pathlib import PurePath

from lark.exceptions import LarkError
from lark.lexer import PatternStr, TerminalDef
from lark.load_grammar import load_grammar, stdlib_loader

from castwell.grammars.automata.expr import (
    ROOT,
    Call,
    Expr,
    Grammar,
    Lexeme,
    Repeat,
    Rules,
    Text,
    alt,
    seq,
)
from castwell.grammars.constraint import ConstraintError, UnsatisfiableError, never_ending
from castwell.grammars.syntax.regex import parse_python_regex, parse_regex
from castwell.grammars.syntax.terminals.contexts import in_context
from castwell.grammars.syntax.terminals.productions import Body, Productions, deriving
from castwell.grammars.syntax.terminals.scanner import Scanner, scan_pattern, scan_text

_Terminals = dict[str, TerminalDef]

_LIBRARIES = ("common", "unicode")
_GAP = "%ignore"  # a name that no caller can give a rule


def parse_lark(source: str) -> Grammar:
    try:
        grammar, _ = load_grammar(source, "<grammar>", [_import_library], False)
        definitions, expansions, ignored = grammar.compile(["start"], set())
    except LarkError as error:
        raise ConstraintError(f"invalid Lark grammar: {error}".strip()) from None

    terminals = {str(terminal.name): terminal for terminal in definitions}
    productions: Productions = {}
    for rule in expansions:
        for symbol in rule.expansion:
            if symbol.is_term and symbol.name not in terminals:
                raise _no_pattern(symbol.name)
        body = tuple(str(symbol.name) for symbol in rule.expansion)
        productions.setdefault(str(rule.origin.name), []).append(body)
    if "start" not in productions:
        raise ConstraintError("invalid Lark grammar: there is no rule named `start`")
    for name in ignored:
        if name not in terminals:
            raise _no_pattern(name)
    rules = _rules(productions, terminals, ignored)
    return Grammar(rules, _sketch(productions, terminals, ignored))


def _no_pattern(name: str) -> ConstraintError:
    return ConstraintError(f"invalid Lark grammar: terminal {name} has no pattern")


def _rules(productions: Productions, terminals: _Terminals, ignored: list[str]) -> Rules:
    used = {symbol for bodies in productions.values() for body in bodies for symbol in body}
    scanners = {}
    labels = {}
    for name, terminal in terminals.items():
        if name in used:
            scanners[name] = _scanner(terminal, ignored=False)
            labels[name] = terminal.user_repr()
        if name in ignored:
            scanners[_as_ignored(name)] = _scanner(terminal, ignored=True)
            labels[_as_ignored(name)] = _as_ignored(terminal.user_repr())
    if ignored:
        spaced: Productions = {}
        for name, bodies in productions.items():
            spaced[name] = [_with_gaps(body, terminals) for body in bodies]
        spaced[_GAP] = [(), *((_GAP, _as_ignored(name)) for name in ignored)]
        rules = in_context(spaced, scanners, ("start", _GAP))
    else:
        rules = in_context(productions, scanners, ("start",))
    if rules is None:
        raise UnsatisfiableError(_why_no_text(productions, scanners, labels))
    return rules


def _as_ignored(name: str) -> str:
    return f"{_GAP} {name}"


def _why_no_text(
    productions: Productions,
    scanners: dict[str, Scanner],
    labels: dict[str, str],
) -> str:
    ending = deriving(productions, {name for name in scanners if scanners[name].has_tokens})
    if "start" not in ending:
        endless = [name for name in [*productions, *scanners] if name not in ending]
        return never_ending([labels.get(name, name) for name in endless])
    suspects = [f"`{labels[name]}`" for name in scanners if scanners[name].sees_neighbours]
    listed = ", ".join(suspects[:10])
    return f"no text matches the grammar, given what may stand next to {listed}"


def _sketch(productions: Productions, terminals: _Terminals, ignored: list[str]) -> Rules:
    """Return the grammar in which a terminal is any text that its pattern matches."""
    # The prefix keeps a caller's names apart from ours.
    gap = [Repeat(alt(*(Call(f":{name}") for name in ignored)))] if ignored else []

    def spelled(body: Body) -> Expr:
        parts: list[Expr] = []
        for symbol in _with_gaps(body, terminals):
            parts += gap if symbol == _GAP else [Call(f":{symbol}")]
        return seq(*parts)

    rules = {ROOT: spelled(("start", _GAP))}
    for name, terminal in terminals.items():
        rules[f":{name}"] = _literal(terminal) or Lexeme(parse_regex(terminal.pattern.to_regexp()))
    for name, bodies in productions.items():
        rules[f":{name}"] = alt(*map(spelled, bodies))
    return rules


def _with_gaps(body: Body, terminals: _Terminals) -> Body:
    symbols = []
    for symbol in body:
        if symbol in terminals:
            symbols.append(_GAP)
        symbols.append(symbol)
    return tuple(symbols)


def _literal(terminal: TerminalDef) -> Text | None:
    if isinstance(terminal.pattern, PatternStr) and not terminal.pattern.flags:
        return Text(terminal.pattern.value)
    return None


def _scanner(terminal: TerminalDef, ignored: bool) -> Scanner:
    if literal := _literal(terminal):
        return scan_text(literal.text)
    pattern = terminal.pattern.to_regexp()
    try:
        return scan_pattern(parse_python_regex(pattern), parse_regex(pattern), ignored)
    except ConstraintError as error:
        raise ConstraintError(f"in terminal {terminal.user_repr()}: {error}") from None


def _import_library(base_path: object, path: str) -> tuple[object, str]:
    """Lark would otherwise look for the import among the server's files."""
    name = ".".join(PurePath(path).with_suffix("").parts)
    if name not in _LIBRARIES:
        raise ConstraintError(
            f"invalid Lark grammar: cannot import `{name}`, only {' and '.join(_LIBRARIES)}"
        )
    return stdlib_loader(None, path)
