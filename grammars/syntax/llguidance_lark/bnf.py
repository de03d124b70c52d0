"""Flattens expressions over rules and terminals into productions."""

from castwell.grammars.automata.expr import Alt, Call, Expr, Repeat, Seq
from castwell.grammars.automata.numbering import Numbering
from castwell.grammars.syntax.terminals.productions import Body, Productions, derivable_from


class Flattener:
    """Groups and repetitions get rules of their own."""

    def __init__(self) -> None:
        self.productions: Productions = {}

    def define(self, name: str, expr: Expr) -> None:
        self.productions[name] = []  # a rule comes before those that it calls
        self.productions[name] = self._bodies(expr)

    def _bodies(self, expr: Expr) -> list[Body]:
        if isinstance(expr, Alt):
            return [self._body(part) for part in expr.parts]
        return [self._body(expr)]

    def _body(self, expr: Expr) -> Body:
        match expr:
            case Call(rule):
                return (rule,)
            case Seq(parts):
                return tuple(symbol for part in parts for symbol in self._body(part))
            case Repeat(body, min_count, None):
                once = self._add(*self._bodies(body))
                return (*self._exactly(once, min_count), self._any_number(once))
            case Repeat(body, min_count, int(max_count)):
                once = self._add(*self._bodies(body))
                return self._exactly(once, min_count) + self._at_most(once, max_count - min_count)
        return (self._add(*self._bodies(expr)),)

    def _add(self, *bodies: Body) -> str:
        name = f"group {len(self.productions)}"
        self.productions[name] = list(bodies)
        return name

    def _any_number(self, symbol: str) -> str:
        name = self._add(())
        self.productions[name].append((symbol, name))
        return name

    def _exactly(self, symbol: str, count: int) -> Body:
        """This and `_at_most` count in pairs, so a large count takes few rules."""
        pair_count, rest = divmod(count, 2)
        if pair_count == 0:
            return (symbol,) * rest
        return self._exactly(self._add((symbol, symbol)), pair_count) + (symbol,) * rest

    def _at_most(self, symbol: str, count: int) -> Body:
        if count == 0:
            return ()
        if count % 2 == 0:
            return (self._add((), (symbol, *self._at_most(symbol, count - 1))),)
        pairs = self._at_most(self._add((symbol, symbol)), count // 2)
        return (*pairs, self._add((), (symbol,)))

    def without_leading(self, start: str, gap: str) -> str:
        """Add a rule for the texts of `start` in which `gap` is empty until some terminal has come.

        No terminal may be empty. Each rule that can come first gets a copy for its texts that are
        not empty and begin with no gap.
        """
        productions = self.productions
        nullable = derivable_from(set(), productions)
        originals: Numbering[str] = Numbering()

        def as_first(symbol: str) -> str:
            if symbol not in productions:
                return symbol
            return f"{gap} first {originals.number(symbol)}"

        top: list[Body] = [(as_first(start),)]
        if start in nullable:
            top.append(())
        for name in originals:
            bodies = []
            for body in productions[name]:
                for index, symbol in enumerate(body):
                    if symbol != gap:
                        bodies.append((as_first(symbol), *body[index + 1 :]))
                    if symbol not in nullable:
                        break
            productions[as_first(name)] = bodies
        return self._add(*top)
