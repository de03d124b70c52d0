"""outlines-core tabulates a regex for the whole vocabulary: slow to compile, quick to match, and never recursive."""

import pickle
from collections.abc import Callable

import numpy as np
import outlines_core
from numpy.typing import NDArray

from castwell.grammars.automata import chars
from castwell.grammars.automata.expr import ANY_TEXT, Chars, Expr, Repeat, Text, walk
from castwell.grammars.engines import LOOK_AHEAD
from castwell.grammars.engines.sketch import Sketch, spell_regex
from castwell.grammars.vocabulary import Vocabulary

# Its time and memory go by the states in which most tokens are allowed, and far less by the others.
_WIDE_STATE_COST = 250
_MOST_COST = 8_000


class Engine:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = outlines_core.Vocabulary(vocabulary.ends[0], vocabulary.by_bytes)
        self._letter = vocabulary.by_bytes[b"a"][0]

    def suits(self, sketch: Sketch) -> bool:
        inlined = sketch.inlined(_MOST_COST)
        # Any text in the place of a recursion could end anywhere, and the states to track that multiply.
        return not any(part is ANY_TEXT for part in walk(inlined)) and _cost(inlined) <= _MOST_COST

    def compile(self, sketch: Sketch) -> bytes:
        # Without the anchor it stops at the first alternative that matches, and refuses "12" under "1|12".
        # It cannot compile an anchor that the empty text reaches, so every text gets a letter in front.
        return pickle.dumps(
            outlines_core.Index(f"a(?:{spell_regex(sketch.inlined())})$", self._vocabulary)
        )

    def load(self, compiled: bytes) -> Callable[[], "_Matcher"]:
        index = pickle.loads(compiled)  # noqa: S301 (made by `compile`)
        return lambda: _Matcher(index, self._letter)


def _cost(expr: Expr) -> int:
    cost = 0
    for part in walk(expr):
        if isinstance(part, Repeat) and (copies := max(part.least, part.most or 0)) > 1:
            cost += (copies - 1) * _cost(part.body)
        elif isinstance(part, Chars):
            cost += _WIDE_STATE_COST if chars.is_wide(part.ranges) else 1
        elif isinstance(part, Text):
            cost += len(part.text)
    return cost


class _Matcher:
    def __init__(self, index: outlines_core.Index, letter: int) -> None:
        self._guide = outlines_core.Guide(index, max_rollback=LOOK_AHEAD)
        self.feed([letter])

    def feed(self, tokens: list[int]) -> bool:
        accepted: bool = self._guide.accepts_tokens(tokens)
        for token in tokens if accepted else ():
            self._guide.advance(token, return_tokens=False)
        return accepted

    def rewind(self, count: int) -> None:
        self._guide.rollback_state(count)

    def fill(self, mask: NDArray[np.int32]) -> bool:
        self._guide.write_mask_into(mask.ctypes.data, mask.size, mask.itemsize)
        return True
