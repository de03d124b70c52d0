"""Turns a grammar whose terminals see their neighbours into a plain context-free one.

Each rule is written out once for each context that it begins in and each set of contexts that it
must end in, as when a grammar is intersected with an automaton. The parser therefore knows nothing
of contexts, and every text that it allows can be finished.
"""

from castwell.grammars.automata.expr import ROOT, Call, Expr, Rules, alt, seq
from castwell.grammars.syntax.terminals.guards import may_end
from castwell.grammars.syntax.terminals.productions import Body, FirstSets, Productions
from castwell.grammars.syntax.terminals.scanner import Scanner
from castwell.grammars.syntax.terminals.tokens import FREE, Context, Lexicon, Tokens

_Use = tuple[str, Context]  # a symbol, and the context that it begins in
_Place = tuple[_Use, int, int]  # in a rule: which production, and how many symbols into it

_TOP = ""


def in_context(productions: Productions, scanners: dict[str, Scanner], top: Body) -> Rules | None:
    """Return rules for the texts of `top`, if it has any. A symbol has productions or a scanner."""
    return _Writer(_Analysis({**productions, _TOP: [top]}, scanners)).rules()


class _Analysis:
    """Finds the contexts in which each symbol can end, given the one that it begins in.

    Dictionaries stand in for sets, so that the rules come out the same every time.
    """

    def __init__(self, productions: Productions, scanners: dict[str, Scanner]) -> None:
        self.productions = productions
        self._scanners = scanners
        self._lexicon = Lexicon(scanners.values())
        self._first_sets = FirstSets(productions, scanners)
        self.top = (_TOP, self._lexicon.first_context)
        self.tokens: dict[_Use, Tokens] = {}
        self.ends: dict[_Use, dict[Context, None]] = {}
        self.reached: dict[_Place, dict[Context, None]] = {}
        self._returns: dict[_Use, list[_Place]] = {}
        self._pending: list[tuple[_Place, Context]] = []
        self._enter(self.top)
        while self._pending:
            self._reach(*self._pending.pop())

    def before(self, rest: Body, context: Context) -> Context:
        """Return as much of `context` as matters to `rest`, so that fewer rules are written."""
        if context == FREE or (first := self._first_sets.of(rest)) is None:
            return context
        return self._lexicon.simplified(context, first)

    def _enter(self, use: _Use) -> None:
        symbol, context = use
        self._returns[use] = []
        if symbol in self._scanners:
            self.tokens[use] = self._lexicon.tokens(self._scanners[symbol], context)
            self.ends[use] = dict.fromkeys(self.tokens[use].ends)
            return
        self.ends[use] = {}
        for production in range(len(self.productions[symbol])):
            self._pending.append(((use, production, 0), context))

    def _reach(self, place: _Place, context: Context) -> None:
        use, production, position = place
        rest = self.productions[use[0]][production][position:]
        context = self.before(rest, context)
        reached = self.reached.setdefault(place, {})
        if context in reached:
            return
        reached[context] = None
        if rest:
            callee = (rest[0], context)
            if callee not in self.ends:
                self._enter(callee)
            then = (use, production, position + 1)
            self._returns[callee].append(then)
            self._pending += [(then, end) for end in self.ends[callee]]
        elif context not in self.ends[use]:
            self.ends[use][context] = None
            self._pending += [(then, context) for then in self._returns[use]]


class _Writer:
    def __init__(self, analysis: _Analysis) -> None:
        self._analysis = analysis
        self._rules: Rules = {}
        self._names: dict[tuple[_Use, tuple[Context, ...]], str] = {}
        self._choices: dict[frozenset[Body], str] = {}
        self._unwritten: list[tuple[str, _Use, list[Context]]] = []

    def rules(self) -> Rules | None:
        top = self._analysis.top
        ends = [end for end in self._analysis.ends[top] if may_end(end.guard)]
        if not ends:
            return None
        self._unwritten.append((ROOT, top, ends))
        while self._unwritten:
            name, use, ends = self._unwritten.pop()
            if use in self._analysis.tokens:
                self._rules[name] = self._analysis.tokens[use].ending_in(ends)
                continue
            productions = range(len(self._analysis.productions[use[0]]))
            bodies = [body for index in productions for body in self._bodies(use, index, ends)]
            self._rules[name] = _choice(bodies)
        return self._rules

    def _bodies(self, use: _Use, production: int, ends: list[Context]) -> list[Body]:
        """Return the ways through a production that lead to one of `ends`, built from the back."""
        body = self._analysis.productions[use[0]][production]
        last = self._analysis.reached.get((use, production, len(body)), {})
        ways: dict[Context, list[Body]] = {end: [()] for end in ends if end in last}
        if not ways:
            return []
        for position in reversed(range(len(body))):
            tails = {context: self._joined(options) for context, options in ways.items()}
            ways = {}
            for context in self._analysis.reached[use, production, position]:
                if options := self._prepended(body[position:], context, tails):
                    ways[context] = options
        [bodies] = ways.values()
        return bodies

    def _prepended(self, rest: Body, context: Context, tails: dict[Context, Body]) -> list[Body]:
        """Return the ways through `rest`, given those through all but its first symbol."""
        use = (rest[0], context)
        ends_by_tail: dict[Body, list[Context]] = {}
        for end in self._analysis.ends[use]:
            tail = tails.get(self._analysis.before(rest[1:], end))
            if tail is not None:
                ends_by_tail.setdefault(tail, []).append(end)
        return [(self._name(use, ends), *tail) for tail, ends in ends_by_tail.items()]

    def _name(self, use: _Use, ends: list[Context]) -> str:
        key = (use, tuple(ends))
        if key not in self._names:
            self._names[key] = f"symbol {len(self._names)}"
            self._unwritten.append((self._names[key], use, ends))
        return self._names[key]

    def _joined(self, options: list[Body]) -> Body:
        """Return one body for all the options. A choice gets a rule, as many bodies may hold it."""
        if len(options) == 1:
            return options[0]
        key = frozenset(options)
        if key not in self._choices:
            self._choices[key] = f"choice {len(self._choices)}"
            self._rules[self._choices[key]] = _choice(options)
        return (self._choices[key],)


def _choice(bodies: list[Body]) -> Expr:
    return alt(*(seq(*map(Call, body)) for body in bodies))
