"""Turns definitions into the rules that the cursor follows, and into the engines' sketch."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import cast

from castwell.grammars.automata import chars
from castwell.grammars.automata.determinize import (
    determinize,
    shortest_matches,
    without_empty_text,
)
from castwell.grammars.automata.elimination import without_automata
from castwell.grammars.automata.expr import (
    EMPTY,
    ROOT,
    Automaton,
    Call,
    Chars,
    Expr,
    Grammar,
    Repeat,
    Rules,
    alt,
    optional,
    seq,
)
from castwell.grammars.automata.numbering import Numbering
from castwell.grammars.constraint import UnsatisfiableError, never_ending_message
from castwell.grammars.syntax.embedding import LAZY_END, EmbedSchema
from castwell.grammars.syntax.llguidance_lark import nodes
from castwell.grammars.syntax.llguidance_lark.bnf import Flattener
from castwell.grammars.syntax.llguidance_lark.nodes import Definitions, Node
from castwell.grammars.syntax.llguidance_lark.patterns import Patterns
from castwell.grammars.syntax.llguidance_lark.tokens import MistakeError, blamed_on
from castwell.grammars.syntax.terminals.contexts import context_free_rules
from castwell.grammars.syntax.terminals.guards import (
    FAILED,
    NO_GUARD,
    SATISFIED,
    Guard,
    guards_by_state,
)
from castwell.grammars.syntax.terminals.productions import derivable_from
from castwell.grammars.syntax.terminals.scanner import ANY_PREVIOUS, Scanner

# To the terminals around it, a JSON value is just its first character.
_JSON_START = Chars(chars.of('{["-0123456789tfn'))


def translate(definitions: Definitions, embed_schema: EmbedSchema) -> Grammar:
    symbols = _Symbols(embed_schema)
    top = _Translator(definitions, symbols).translate()
    productions = symbols.flattener.productions
    rules = context_free_rules(productions, symbols.scanners, (top.rule,), symbols.write_tokens)
    if rules is None:
        raise UnsatisfiableError(symbols.why_no_text(top.rule))
    return Grammar(rules, symbols.sketch | {ROOT: top})


@dataclass
class _Symbols:
    """The rules and terminals of a grammar, and of all those inside it."""

    embed_schema: EmbedSchema
    flattener: Flattener = field(default_factory=Flattener)
    scanners: dict[str, Scanner] = field(default_factory=dict)
    sketch: Rules = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)  # the caller's names
    lazy: set[str] = field(default_factory=set)
    schemas: dict[str, Call] = field(default_factory=dict)

    def new_symbol(self) -> Call:
        name = f"symbol {len(self.sketch)}"
        self.sketch[name] = EMPTY
        return Call(name)

    def define_rule(self, call: Call, body: Expr) -> None:
        self.sketch[call.rule] = body
        self.flattener.define(call.rule, body)

    def add_terminal(self, tokens: Automaton, sketch: Expr) -> Call:
        call = self.new_symbol()
        self.sketch[call.rule] = sketch
        self.scanners[call.rule] = _greedy_scanner(tokens)
        return call

    def add_schema(self, source: str) -> Call:
        value = self.embed_schema(source)
        call = self.add_terminal(determinize(_JSON_START), sketch=value)
        self.schemas[call.rule] = value
        return call

    def write_tokens(self, terminal: str, tokens: Automaton) -> Expr:
        if terminal in self.lazy:
            return seq(tokens, LAZY_END)
        return self.schemas.get(terminal, tokens)

    def why_no_text(self, top: str) -> str:
        matchable = {name for name, scanner in self.scanners.items() if scanner.has_tokens}
        finite = derivable_from(matchable, self.flattener.productions)
        if top not in finite:
            endless = [label for name, label in self.labels.items() if name not in finite]
            return never_ending_message(endless)
        return (
            "no text matches the grammar: in llguidance's dialect a terminal takes all that it "
            "can, and one leaves nothing for what must follow it. `[lazy]` ends a terminal early"
        )


def _greedy_scanner(tokens: Automaton) -> Scanner:
    """A token ends only before a character that it cannot go on with."""
    guards: list[Guard | None] = [None] * len(tokens.moves)
    for state in tokens.accepting:
        going_on = chars.union(each for ranges, _ in tokens.moves[state] for each in ranges)
        guards[state] = _not_next(going_on)
    return Scanner(entries=((ANY_PREVIOUS, 0),), moves=list(tokens.moves), guards=guards)


@lru_cache(maxsize=1024)
def _not_next(ranges: chars.Ranges) -> Guard:
    if not ranges:
        return NO_GUARD
    moves = [[FAILED, FAILED], [SATISFIED, SATISFIED], [FAILED, SATISFIED]]
    *_, guard = guards_by_state([ranges, chars.invert(ranges)], moves, [False, True, True])
    return cast(Guard, guard)


class _Translator:
    """Translates the rules of one grammar that its `start` reaches."""

    def __init__(self, definitions: Definitions, symbols: _Symbols) -> None:
        self._definitions = definitions
        self._symbols = symbols
        self._patterns = Patterns(definitions.terminals)
        self._reached: Numbering[str] = Numbering()
        self._rules: dict[str, Call] = {}
        self._terminals: dict[Node, tuple[Call, bool]] = {}  # each, and whether it may be empty
        self._gap = symbols.new_symbol()

    def translate(self) -> Call:
        definitions = self._definitions
        symbols = self._symbols
        start = self._rule(nodes.RuleName(definitions.offset, "start"))
        for name in self._reached:
            symbols.define_rule(self._rules[name], self._expr(definitions.rules[name]))
        if not definitions.ignored:
            return start

        ignored, _ = self._terminal(nodes.Choice(definitions.offset, tuple(definitions.ignored)))
        max_count = 1 if definitions.ignores_once else None
        symbols.define_rule(self._gap, Repeat(ignored, 0, max_count))
        if definitions.ignores_at_start:
            return start
        top = symbols.flattener.without_leading(start.rule, self._gap.rule)
        symbols.sketch[top] = start
        return Call(top)

    def _rule(self, node: nodes.RuleName) -> Call:
        name = node.name
        if name not in self._definitions.rules:
            raise MistakeError(node.offset, f"there is no rule named `{name}`")
        if name not in self._rules:
            self._rules[name] = self._symbols.new_symbol()
            self._symbols.labels[self._rules[name].rule] = name
            self._reached.number(name)
        return self._rules[name]

    def _expr(self, node: Node) -> Expr:
        match self._schema_behind(node):
            case nodes.RuleName() as name:
                return self._rule(name)
            case nodes.Sequence(parts=parts):
                return seq(*map(self._expr, self._with_stops_joined(parts)))
            case nodes.Choice(parts=parts):
                return alt(*map(self._expr, parts))
            case nodes.Repetition(body=body, min_count=min_count, max_count=max_count):
                return Repeat(self._expr(body), min_count, max_count)
            case nodes.Json(offset=offset, schema=schema, is_terminal=is_terminal):
                with blamed_on(offset):
                    value = self._symbols.add_schema(schema)
                return self._after_gap(value) if is_terminal else value
            case Definitions() as inner:
                return _Translator(inner, self._symbols).translate()
            case nodes.Stopped():
                raise MistakeError(
                    node.offset,
                    "`stop` is supported only where a string that begins with it follows the "
                    "rule; use `suffix`",
                )
            case nodes.Literal(text=""):
                return EMPTY
        terminal, may_be_empty = self._terminal(node)
        if may_be_empty:
            return optional(self._after_gap(terminal))
        return self._after_gap(terminal)

    def _schema_behind(self, node: Node) -> Node:
        """A terminal that is nothing but a numeric `%regex` is enforced as that schema."""
        if isinstance(node, nodes.TerminalName):
            body = self._definitions.terminals.get(node.name)
            if isinstance(body, nodes.Json) and body.is_terminal:
                return body
        return node

    def _with_stops_joined(self, parts: tuple[Node, ...]) -> list[Node]:
        """A rule with a `stop`, and the string that writes that stop, make one lazy terminal."""
        joined: list[Node] = []
        for part in parts:
            stopped = None
            if joined and isinstance(joined[-1], nodes.RuleName):
                stopped = self._definitions.rules.get(joined[-1].name)
            if (
                isinstance(stopped, nodes.Stopped)
                and isinstance(part, nodes.Literal)
                and part.text.startswith(stopped.stop)
            ):
                stop = nodes.Literal(part.offset, stopped.stop)
                body = nodes.Sequence(stopped.offset, (stopped.body, stop))
                joined[-1] = nodes.Lexeme(stopped.offset, body, is_lazy=True)
                joined.append(nodes.Literal(part.offset, part.text.removeprefix(stopped.stop)))
            else:
                joined.append(part)
        return joined

    def _after_gap(self, terminal: Call) -> Expr:
        if self._definitions.ignored:
            return seq(self._gap, terminal)
        return terminal

    def _terminal(self, node: Node) -> tuple[Call, bool]:
        """Return a terminal for the node's texts but the empty one, and whether it has that too."""
        if node not in self._terminals:
            with blamed_on(node.offset):
                self._terminals[node] = self._new_terminal(node)
        return self._terminals[node]

    def _new_terminal(self, node: Node) -> tuple[Call, bool]:
        is_lazy = False
        if isinstance(node, nodes.Lexeme):
            is_lazy = node.is_lazy
            node = node.body
        pattern = self._patterns.of(node)
        matches = determinize(pattern)
        tokens = without_empty_text(matches)
        if is_lazy:
            tokens = shortest_matches(tokens)
            pattern = tokens
        terminal = self._symbols.add_terminal(tokens, without_automata(pattern))
        if is_lazy:
            self._symbols.lazy.add(terminal.rule)
        if isinstance(node, nodes.TerminalName):
            self._symbols.labels[terminal.rule] = node.name
        return terminal, 0 in matches.accepting
