"""Rules as Lark compiles them, and the terminals that they can begin with."""

from collections.abc import Iterator

from castwell.grammars.syntax.terminals.scanner import Scanner

Body = tuple[str, ...]  # one alternative of a rule: the names of rules and terminals
Productions = dict[str, list[Body]]


def derivable_from(terminals: set[str], productions: Productions) -> set[str]:
    """Return these terminals, and the rules that have a derivation with no others."""
    found = set(terminals)
    while True:
        count_before = len(found)
        for name, bodies in reversed(productions.items()):  # a rule mostly calls later ones
            if any(map(found.issuperset, bodies)):
                found.add(name)
        if len(found) == count_before:
            return found


class FirstSets:
    def __init__(self, productions: Productions, scanners: dict[str, Scanner]) -> None:
        self._productions = productions
        self._scanners = scanners
        nullable_terminals = {name for name, scanner in scanners.items() if scanner.can_be_empty}
        self._nullable = derivable_from(nullable_terminals, productions)
        self._cache: dict[Body, frozenset[Scanner]] = {}

    def of(self, body: Body) -> frozenset[Scanner] | None:
        """Return the terminals that can come first in `body`, or None if it can be empty."""
        leading = tuple(self._leading_symbols(body))
        if self._nullable.issuperset(leading):
            return None
        if leading not in self._cache:
            self._cache[leading] = self._first_terminals(leading)
        return self._cache[leading]

    def _leading_symbols(self, body: Body) -> Iterator[str]:
        """Yield the symbols up to and including the first that cannot be empty."""
        for symbol in body:
            yield symbol
            if symbol not in self._nullable:
                break

    def _first_terminals(self, symbols: Body) -> frozenset[Scanner]:
        seen = set()
        pending = list(symbols)
        while pending:
            symbol = pending.pop()
            if symbol not in seen:
                seen.add(symbol)
                for body in self._productions.get(symbol, ()):
                    pending += self._leading_symbols(body)
        return frozenset(self._scanners[name] for name in seen if name in self._scanners)
