"""Lark grammars, read by Lark itself and rewritten so that terminals match as they do there."""

from pathlib import PurePath
from typing import NamedTuple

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
from castwell.grammars.constraint import ConstraintError, UnsatisfiableError, never_ending_message
from castwell.grammars.syntax.embedding import EmbedSchema
from castwell.grammars.syntax.llguidance_lark.parser import parse_definitions
from castwell.grammars.syntax.llguidance_lark.tokens import MistakeError, has_extension, tokenize
from castwell.grammars.syntax.llguidance_lark.translation import translate
from castwell.grammars.syntax.positions import line_and_column
from castwell.grammars.syntax.regex import parse_python_regex, parse_regex
from castwell.grammars.syntax.terminals.contexts import context_free_rules
from castwell.grammars.syntax.terminals.productions import Body, Productions, derivable_from
from castwell.grammars.syntax.terminals.scanner import Scanner, scan_pattern, scan_text

_START = "start"
_GAP = "%ignore"  # the rule for any run of ignored terminals; no caller can give a rule this name
_LIBRARIES = ("common", "unicode")
_MAX_LISTED_TERMINALS = 10


class _LarkGrammar(NamedTuple):
    """A grammar as Lark compiles it, with groups, repetitions and imports written out."""

    productions: Productions
    terminals: dict[str, TerminalDef]
    ignored: list[str]

    def with_gaps(self, body: Body) -> Body:
        """Allow ignored text before each terminal."""
        symbols = []
        for symbol in body:
            if symbol in self.terminals:
                symbols.append(_GAP)
            symbols.append(symbol)
        return tuple(symbols)


def parse_lark(source: str, embed_schema: EmbedSchema) -> Grammar:
    """What Lark cannot read is read in llguidance's dialect."""
    try:
        grammar = _load(source)
    except LarkError as error:
        return _parse_dialect(source, embed_schema, str(error))
    return Grammar(_exact_rules(grammar), _sketch_rules(grammar))


def _parse_dialect(source: str, embed_schema: EmbedSchema, larks_complaint: str) -> Grammar:
    is_meant_for_lark = False
    try:
        tokens = tokenize(source)
        is_meant_for_lark = not has_extension(tokens)
        return translate(parse_definitions(tokens), embed_schema)
    except MistakeError as mistake:
        if is_meant_for_lark:
            raise ConstraintError(f"invalid Lark grammar: {larks_complaint}".strip()) from None
        where = line_and_column(source, mistake.offset)
        raise mistake.kind(f"in the Lark grammar at {where}: {mistake}") from None


def _load(source: str) -> _LarkGrammar:
    loaded, _ = load_grammar(
        source, "<grammar>", import_paths=[_import_library], global_keep_all_tokens=False
    )
    definitions, rules, ignored = loaded.compile([_START], set())

    terminals = {str(terminal.name): terminal for terminal in definitions}
    productions: Productions = {}
    for rule in rules:
        for symbol in rule.expansion:
            if symbol.is_term:
                _check_has_pattern(symbol.name, terminals)
        body = tuple(str(symbol.name) for symbol in rule.expansion)
        productions.setdefault(str(rule.origin.name), []).append(body)
    if _START not in productions:
        raise ConstraintError("invalid Lark grammar: there is no rule named `start`")
    for name in ignored:
        _check_has_pattern(name, terminals)
    return _LarkGrammar(productions, terminals, ignored)


def _import_library(base_path: object, path: str) -> tuple[object, str]:
    """Lark would otherwise look for the import among the server's files."""
    name = ".".join(PurePath(path).with_suffix("").parts)
    if name not in _LIBRARIES:
        allowed = " and ".join(_LIBRARIES)
        raise ConstraintError(f"invalid Lark grammar: cannot import `{name}`, only {allowed}")
    return stdlib_loader(None, path)


def _check_has_pattern(name: str, terminals: dict[str, TerminalDef]) -> None:
    if name not in terminals:  # as after `%declare`
        raise ConstraintError(f"invalid Lark grammar: terminal {name} has no pattern")


def _exact_rules(grammar: _LarkGrammar) -> Rules:
    """Return the rules that the cursor follows."""
    scanners, labels = _scanners(grammar)
    if grammar.ignored:
        rules = context_free_rules(_productions_with_gaps(grammar), scanners, (_START, _GAP))
    else:
        rules = context_free_rules(grammar.productions, scanners, (_START,))
    if rules is None:
        raise UnsatisfiableError(_why_no_text(grammar.productions, scanners, labels))
    return rules


def _scanners(grammar: _LarkGrammar) -> tuple[dict[str, Scanner], dict[str, str]]:
    """Return each terminal's scanner, and what an error message calls it.

    A terminal matches differently where it is ignored, so there it has a name and scanner apart.
    """
    used: set[str] = set()
    for bodies in grammar.productions.values():
        used.update(*bodies)
    scanners = {}
    labels = {}
    for name, terminal in grammar.terminals.items():
        if name in used:
            scanners[name] = _scanner(terminal, is_ignored=False)
            labels[name] = terminal.user_repr()
        if name in grammar.ignored:
            scanners[_as_ignored(name)] = _scanner(terminal, is_ignored=True)
            labels[_as_ignored(name)] = _as_ignored(terminal.user_repr())
    return scanners, labels


def _scanner(terminal: TerminalDef, is_ignored: bool) -> Scanner:
    if _is_literal(terminal):
        return scan_text(terminal.pattern.value)
    pattern = terminal.pattern.to_regexp()
    try:
        return scan_pattern(parse_python_regex(pattern), parse_regex(pattern), is_ignored)
    except ConstraintError as error:
        raise type(error)(f"in terminal {terminal.user_repr()}: {error}") from None


def _is_literal(terminal: TerminalDef) -> bool:
    return isinstance(terminal.pattern, PatternStr) and not terminal.pattern.flags


def _as_ignored(name: str) -> str:
    return f"{_GAP} {name}"


def _productions_with_gaps(grammar: _LarkGrammar) -> Productions:
    productions: Productions = {}
    for name, bodies in grammar.productions.items():
        productions[name] = [grammar.with_gaps(body) for body in bodies]
    productions[_GAP] = [()]
    for name in grammar.ignored:
        productions[_GAP].append((_GAP, _as_ignored(name)))
    return productions


def _why_no_text(
    productions: Productions, scanners: dict[str, Scanner], labels: dict[str, str]
) -> str:
    matchable = {name for name, scanner in scanners.items() if scanner.has_tokens}
    finite = derivable_from(matchable, productions)
    if _START not in finite:
        endless = [name for name in [*productions, *scanners] if name not in finite]
        return never_ending_message([labels.get(name, name) for name in endless])
    suspects = [name for name, scanner in scanners.items() if scanner.sees_neighbours]
    listed = ", ".join(f"`{labels[name]}`" for name in suspects[:_MAX_LISTED_TERMINALS])
    return f"no text matches the grammar, given what may stand next to {listed}"


def _sketch_rules(grammar: _LarkGrammar) -> Rules:
    """Return the looser grammar in which a terminal is any text that its pattern matches."""
    gap = Repeat(alt(*(Call(_sketch_name(name)) for name in grammar.ignored)))

    def sketch_body(body: Body) -> Expr:
        parts: list[Expr] = []
        for symbol in grammar.with_gaps(body):
            if symbol != _GAP:
                parts.append(Call(_sketch_name(symbol)))
            elif grammar.ignored:
                parts.append(gap)
        return seq(*parts)

    rules = {ROOT: sketch_body((_START, _GAP))}
    for name, terminal in grammar.terminals.items():
        if _is_literal(terminal):
            rules[_sketch_name(name)] = Text(terminal.pattern.value)
        else:
            rules[_sketch_name(name)] = Lexeme(parse_regex(terminal.pattern.to_regexp()))
    for name, bodies in grammar.productions.items():
        rules[_sketch_name(name)] = alt(*map(sketch_body, bodies))
    return rules


def _sketch_name(symbol: str) -> str:
    """The prefix keeps a caller's names apart from ours."""
    return f":{symbol}"
