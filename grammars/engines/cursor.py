"""The engine that gives no masks, so that the cursor does all the work."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from castwell.grammars.engines.sketch import Sketch
from castwell.grammars.vocabulary import Vocabulary


class Engine:
    def __init__(self, vocabulary: Vocabulary) -> None:
        pass

    def compile(self, sketch: Sketch) -> bytes:
        return b""

    def load(self, compiled: bytes) -> Callable[[], _Matcher]:
        return _Matcher


class _Matcher:
    """It gives up at once."""

    def consume_tokens(self, tokens: list[int]) -> bool:
        return False

    def rollback(self, count: int) -> None:
        pass

    def fill_bitmask(self, mask: NDArray[np.int32]) -> bool:
        return False
