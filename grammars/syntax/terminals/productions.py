"""Rules as Lark compiles them, and the terminals that they can begin with."""

from collections.abc import Iterator

from castwell.grammars.syntax.terminals.scanner import Scanner

Body = tuple[str, ...]
Productions = dict[str, list[Body]]


def deriving(productions: Productions, terminals: set[str]) -> set[str]:
    """Return the symbols that have a derivation with no other terminals than these."""
    found = set(terminals)
    while True:
        before = len(found)
        for name, bodies in reversed(productions.items()):  # a rule mostly calls later ones
            if any(map(found.issuperset, bodies)):
                found.add(name)
        if len(found) == before:
            return found


class FirstSets:
    def __init__(self, productions: Productions, scanners: dict[str, Scanner]) -> None:
        self._productions = productions
        self._scanners = scanners
        empty = {name for name, scanner in scanners.items() if scanner.may_be_empty}
        self._nullable = deriving(productions, empty)
        self._known: dict[Body, frozenset[Scanner]] = {}

    def of(self, body: Body) -> frozenset[Scanner] | None:
        """Return the terminals that can come first in `body`, or None if it can be empty."""
        leading = tuple(self._leading(body))
        if self._nullable.issuperset(leading):
            return None
        if leading not in self._known:
            self._known[leading] = self._reachable(leading)
        return self._known[leading]

    def _leading(self, body: Body) -> Iterator[str]:
        for symbol in body:
            yield symbol
            if symbol not in self._nullable:
                break

    def _reachable(self, symbols: Body) -> frozenset[Scanner]:
        seen = set()
        pending = list(symbols)
        while pending:
            symbol = pending.pop()
            if symbol not in seen:
                seen.add(symbol)
                for body in self._productions.get(symbol, ()):
                    pending += self._leading(body)
        return frozenset(self._scanners[name] for name in seen if name in self._scanners)
