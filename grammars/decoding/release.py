"""Decides how much of an output a stream may send. What has been sent cannot be rolled back."""

from castwell.grammars.decoding.closing import Planner
from castwell.grammars.decoding.output import Output
from castwell.grammars.search import Fuel

_BYTES_TRIED_PER_TOKEN = 256


class Release:
    def __init__(self, output: Output, planner: Planner) -> None:
        self._output = output
        self._planner = planner
        self._tried_at = 0
        self.token_count = 0  # these will never be undone

    def release_safe(self) -> int:
        """Release all tokens if the output can surely be finished. Return how many are released."""
        if self._planner.plan is not None or self._output.cursor.is_certain or self._can_finish():
            return self.release_all()
        return self.token_count

    def release_all(self) -> int:
        self.token_count = len(self._output.tokens)
        return self.token_count

    def _can_finish(self) -> bool:
        """A long ending is tried less often, so that a token's cost does not grow with the text."""
        ending = self._output.cursor.ending() or b""
        tokens_since = len(self._output.tokens) - self._tried_at
        if len(ending) > tokens_since * _BYTES_TRIED_PER_TOKEN:
            return False
        self._tried_at = len(self._output.tokens)
        return self._planner.find_plan(Fuel(0)) is not None
