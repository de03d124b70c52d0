"""Masks from outlines-core.

It tabulates a regex for the whole vocabulary: slow to compile, quick to match, and never recursive.
"""

import pickle
from collections.abc import Callable

import numpy as np
import outlines_core
from numpy.typing import NDArray

from castwell.grammars.engines import MAX_DRAFT_TOKENS
from castwell.grammars.engines.notation import spell_regex
from castwell.grammars.engines.sketch import Sketch
from castwell.grammars.vocabulary import Vocabulary

# It cannot compile an anchor that the empty text reaches, so every text gets a letter in front.
_PREFIX = "a"


class Engine:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = outlines_core.Vocabulary(vocabulary.end_tokens[0], vocabulary.by_bytes)
        self._prefix_token = vocabulary.by_bytes[_PREFIX.encode()][0]

    def compile(self, sketch: Sketch) -> bytes:
        # Without the anchor it stops at the first alternative that matches, and refuses "12" under
        # "1|12".
        pattern = f"{_PREFIX}(?:{spell_regex(sketch.inlined())})$"
        return pickle.dumps(outlines_core.Index(pattern, self._vocabulary))

    def load(self, compiled: bytes) -> Callable[[], _Matcher]:
        index = pickle.loads(compiled)  # noqa: S301 (made by `compile`)
        return lambda: _Matcher(index, self._prefix_token)


class _Matcher:
    def __init__(self, index: outlines_core.Index, prefix_token: int) -> None:
        self._guide = outlines_core.Guide(index, max_rollback=MAX_DRAFT_TOKENS)
        self.consume_tokens([prefix_token])

    def consume_tokens(self, tokens: list[int]) -> bool:
        if not self._guide.accepts_tokens(tokens):
            return False
        for token in tokens:
            self._guide.advance(token, return_tokens=False)
        return True

    def rollback(self, count: int) -> None:
        self._guide.rollback_state(count)

    def fill_bitmask(self, mask: NDArray[np.int32]) -> bool:
        self._guide.write_mask_into(mask.ctypes.data, mask.size, mask.itemsize)
        return True
