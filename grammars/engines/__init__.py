"""Engines turn a sketch of a constraint into token masks.

Each is the class `Engine` of one module here, which is imported when it is first used.
"""

import importlib
from collections.abc import Callable
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from castwell.grammars.engines.sketch import Sketch, SketchKind
from castwell.grammars.vocabulary import Vocabulary

EngineName = Literal["llguidance", "xgrammar", "outlines-core", "cursor"]

# The engines that can mask each kind of constraint, by what they gain in
# benchmarks/engines.py. If none of them does, the engine is "cursor".
CAPABILITIES: dict[SketchKind, tuple[EngineName, ...]] = {
    "json": ("llguidance", "xgrammar", "outlines-core"),
    "regular": ("llguidance", "outlines-core", "xgrammar"),
    "recursive": ("llguidance", "xgrammar"),
}

MAX_DRAFT_TOKENS = 64


class Matcher(Protocol):
    """Follows one text, token by token."""

    def consume_tokens(self, tokens: list[int]) -> bool:
        """Return False if the engine refuses a token or gives up."""

    def rollback(self, count: int) -> None:
        """Take back up to MAX_DRAFT_TOKENS tokens."""

    def fill_bitmask(self, mask: NDArray[np.int32]) -> bool:
        """Set the bit of each token that may come next. Return False if the engine gives up."""


class Engine(Protocol):
    def compile(self, sketch: Sketch) -> bytes:
        """Do the work that might crash or stall. This runs in a sandbox."""

    def load(self, compiled: bytes) -> Callable[[], Matcher]:
        """Return a function that makes a matcher at the start of a text."""


def load_engine(name: EngineName, vocabulary: Vocabulary) -> Engine:
    module_name = name.replace("-", "_")
    module = importlib.import_module(f"{__name__}.{module_name}")
    engine: Engine = module.Engine(vocabulary)
    return engine
