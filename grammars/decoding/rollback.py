"""Takes tokens back when an output has reached a dead end, such as a repeated unique item."""

from castwell.grammars.constraint import DeadEndError
from castwell.grammars.decoding.closing import FUEL_PER_TOKEN, Planner
from castwell.grammars.decoding.output import Output
from castwell.grammars.search import Fuel

_MAX_ROLLBACKS = 64
_FUEL = 4 * FUEL_PER_TOKEN


class Rollback:
    def __init__(self, output: Output, planner: Planner) -> None:
        self._output = output
        self._planner = planner
        self._count = 0
        self._careful_until = 0  # a number of tokens

    @property
    def needs_plan(self) -> bool:
        """Whether the next token needs a plan behind it, lest it lead to the same dead end."""
        return len(self._output.tokens) < self._careful_until

    def note_token(self) -> None:
        """Stay careful past the dead end, until the cursor is sure that it can finish."""
        if len(self._output.tokens) == self._careful_until and not self._output.cursor.is_certain:
            self._careful_until += 1

    def undo(self, min_tokens: int) -> None:
        """Go back to the latest point that has a plan, but keep the first `min_tokens`."""
        self._count += 1
        self._careful_until = len(self._output.tokens) + 1
        fuel = Fuel(_FUEL)
        while len(self._output.tokens) > min_tokens and self._count <= _MAX_ROLLBACKS:
            self._output.pop()
            if self._planner.replan(fuel):
                return
        raise DeadEndError("the model kept writing values that the constraint's checks refuse")
