"""Nondeterministic automata, from which both the DFAs and the grammar parser are built."""

from grammars import chars, limits
from grammars.constraint import TooComplexError
from grammars.expr import Alt, Call, Chars, Expr, Lexeme, Look, Repeat, Seq, Text

Label = Chars | Look | Lexeme | Call | None


class Nfa:
    """A state with a label has one target, reached through that label. One without leads to all of its targets."""

    def __init__(self) -> None:
        self.labels: list[Label] = []
        self.targets: list[list[int]] = []

    def state(self, label: Label, *targets: int) -> int:
        if len(self.labels) >= limits.NFA_STATES:
            raise TooComplexError(f"with its repetitions written out, this has over {limits.NFA_STATES:,} parts")
        self.labels.append(label)
        self.targets.append(list(targets))
        return len(self.labels) - 1

    def add(self, expr: Expr, then: int) -> int:
        """Return a state from which matching `expr` leads to `then`."""
        match expr:
            case Text(text):
                for character in reversed(text):
                    then = self.state(Chars(chars.of(character)), then)
                return then
            case Seq(parts):
                for part in reversed(parts):
                    then = self.add(part, then)
                return then
            case Alt(parts):
                return self.state(None, *(self.add(part, then) for part in parts))
            case Repeat(body, least, most):
                entry = self.state(None, then)
                if most is None:
                    self.targets[entry].append(self.add(body, entry))
                for _ in range((most or least) - least):
                    entry = self.state(None, self.add(body, entry), then)
                for _ in range(least):
                    before, entry = entry, self.add(body, entry)
                    if entry == before:  # the body is empty, however often it is repeated
                        break
                return entry
        return self.state(expr, then)
