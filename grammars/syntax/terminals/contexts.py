"""Turns a grammar whose terminals see their neighbours into a plain context-free one.

Each rule is written out once for each context that it begins in and each set of contexts that it
must end in, as when a grammar is intersected with an automaton. The parser therefore knows nothing
of contexts, and every text that it allows can be finished.

In `start: /a(?!b)/ rest` with `rest: "b" | "c"`, `rest` begins under the guard "not b". So the copy
of it that `start` calls has only "c".
"""

from collections.abc import Callable
from typing import NamedTuple

from castwell.grammars.automata.expr import ROOT, Automaton, Call, Expr, Rules, alt, seq
from castwell.grammars.syntax.terminals.guards import allows_end
from castwell.grammars.syntax.terminals.productions import Body, FirstSets, Productions
from castwell.grammars.syntax.terminals.scanner import Scanner
from castwell.grammars.syntax.terminals.tokens import NO_CONTEXT, Context, Lexicon, Tokens

_TOP = ""  # the rule for the whole text


class _Use(NamedTuple):
    """A rule or terminal, and the context that it begins in."""

    symbol: str
    context: Context


# As in Earley's parser: a use of a rule, one of its bodies, and how many symbols are done.
_Item = tuple[_Use, int, int]
_Contexts = dict[Context, None]  # a set that keeps its order, so the rules are the same every time

# Takes a terminal's name and its tokens in some context, and returns what stands for them.
WriteTokens = Callable[[str, Automaton], Expr]


def context_free_rules(
    productions: Productions,
    scanners: dict[str, Scanner],
    top: Body,
    write_tokens: WriteTokens = lambda _, tokens: tokens,
) -> Rules | None:
    """Return rules for the texts of `top`, if it has any. A symbol has productions or a scanner."""
    analysis = _Analysis({**productions, _TOP: [top]}, scanners)
    ends = [end for end in analysis.ends[analysis.top] if allows_end(end.guard)]
    if not ends:
        return None
    return _RuleWriter(analysis, write_tokens).write(analysis.top, ends)


class _Analysis:
    """Finds the contexts in which each symbol can end, given the one that it begins in.

    It works like a chart parser that has contexts in the place of offsets.
    """

    def __init__(self, productions: Productions, scanners: dict[str, Scanner]) -> None:
        self.productions = productions
        self._scanners = scanners
        self._lexicon = Lexicon(scanners.values())
        self._first_sets = FirstSets(productions, scanners)
        self.top = _Use(_TOP, self._lexicon.first_context)
        self.tokens: dict[_Use, Tokens] = {}
        self.ends: dict[_Use, _Contexts] = {}
        self.reached: dict[_Item, _Contexts] = {}
        self._returns: dict[_Use, list[_Item]] = {}  # where its callers go on
        self._pending: list[tuple[_Item, Context]] = []

        self._enter(self.top)
        while self._pending:
            item, context = self._pending.pop()
            self._reach(item, context)

    def context_before(self, rest: Body, context: Context) -> Context:
        """Return as much of `context` as matters to `rest`, so that fewer rules are written."""
        if context == NO_CONTEXT:
            return context
        first_terminals = self._first_sets.of(rest)
        if first_terminals is None:  # what comes after `rest` may need all of it
            return context
        return self._lexicon.simplify(context, first_terminals)

    def _enter(self, use: _Use) -> None:
        self._returns[use] = []
        if use.symbol in self._scanners:
            tokens = self._lexicon.tokens(self._scanners[use.symbol], use.context)
            self.tokens[use] = tokens
            self.ends[use] = dict.fromkeys(tokens.ends)
            return
        self.ends[use] = {}
        for body_index in range(len(self.productions[use.symbol])):
            self._pending.append(((use, body_index, 0), use.context))

    def _reach(self, item: _Item, context: Context) -> None:
        use, body_index, done = item
        rest = self.productions[use.symbol][body_index][done:]
        context = self.context_before(rest, context)
        reached = self.reached.setdefault(item, {})
        if context in reached:
            return
        reached[context] = None
        if rest:
            self._call(_Use(rest[0], context), after_call=(use, body_index, done + 1))
        else:
            self._complete(use, context)

    def _call(self, callee: _Use, after_call: _Item) -> None:
        if callee not in self.ends:
            self._enter(callee)
        self._returns[callee].append(after_call)
        for end in self.ends[callee]:
            self._pending.append((after_call, end))

    def _complete(self, use: _Use, end: Context) -> None:
        if end not in self.ends[use]:
            self.ends[use][end] = None
            for after_call in self._returns[use]:
                self._pending.append((after_call, end))


class _RuleWriter:
    """Writes a rule for each use of a symbol and each list of contexts that it must end in."""

    def __init__(self, analysis: _Analysis, write_tokens: WriteTokens) -> None:
        self._write_tokens = write_tokens
        self._analysis = analysis
        self._rules: Rules = {}
        self._symbol_names: dict[tuple[_Use, tuple[Context, ...]], str] = {}
        self._choice_names: dict[frozenset[Body], str] = {}
        self._unwritten: list[tuple[str, _Use, list[Context]]] = []

    def write(self, top: _Use, top_ends: list[Context]) -> Rules:
        self._unwritten.append((ROOT, top, top_ends))
        while self._unwritten:
            name, use, ends = self._unwritten.pop()
            if use in self._analysis.tokens:
                tokens = self._analysis.tokens[use].ending_in(ends)
                self._rules[name] = self._write_tokens(use.symbol, tokens)
                continue
            paths = []
            for body_index in range(len(self._analysis.productions[use.symbol])):
                paths += self._paths_through_body(use, body_index, ends)
            self._rules[name] = _any_of(paths)
        return self._rules

    def _paths_through_body(self, use: _Use, body_index: int, ends: list[Context]) -> list[Body]:
        """Return the ways through a body that lead to one of `ends`, built from the back."""
        body = self._analysis.productions[use.symbol][body_index]
        reached = self._analysis.reached
        body_ends = reached.get((use, body_index, len(body)), {})
        # The ways through the rest of the body, by the context in which that rest begins.
        paths: dict[Context, list[Body]] = {end: [()] for end in ends if end in body_ends}
        if not paths:
            return []
        for done in reversed(range(len(body))):
            tails = {context: self._as_one_body(options) for context, options in paths.items()}
            paths = {}
            for context in reached[use, body_index, done]:
                options = self._paths_through_rest(body[done:], context, tails)
                if options:
                    paths[context] = options
        [whole_paths] = paths.values()  # a body begins in just one context
        return whole_paths

    def _paths_through_rest(
        self, rest: Body, context: Context, tails: dict[Context, Body]
    ) -> list[Body]:
        """Return the ways through `rest`, given those through all but its first symbol."""
        first = _Use(rest[0], context)
        ends_by_tail: dict[Body, list[Context]] = {}
        for end in self._analysis.ends[first]:
            tail = tails.get(self._analysis.context_before(rest[1:], end))
            if tail is not None:
                ends_by_tail.setdefault(tail, []).append(end)
        return [(self._rule_name(first, ends), *tail) for tail, ends in ends_by_tail.items()]

    def _rule_name(self, use: _Use, ends: list[Context]) -> str:
        """Name a rule, and queue it to be written if it is new."""
        key = (use, tuple(ends))
        name = self._symbol_names.get(key)
        if name is None:
            name = f"symbol {len(self._symbol_names)}"
            self._symbol_names[key] = name
            self._unwritten.append((name, use, ends))
        return name

    def _as_one_body(self, options: list[Body]) -> Body:
        """Return one body for all the options. A choice gets a rule, as many bodies may hold it."""
        if len(options) == 1:
            return options[0]
        key = frozenset(options)
        name = self._choice_names.get(key)
        if name is None:
            name = f"choice {len(self._choice_names)}"
            self._choice_names[key] = name
            self._rules[name] = _any_of(options)
        return (name,)


def _any_of(bodies: list[Body]) -> Expr:
    sequences = [seq(*map(Call, body)) for body in bodies]
    return alt(*sequences)
