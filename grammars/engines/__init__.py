"""Engines turn a sketch of a constraint into token masks. Each is one module here, imported when first used."""

import importlib
from collections.abc import Callable
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from castwell.grammars.engines.sketch import Sketch, SketchKind
from castwell.grammars.vocabulary import Vocabulary

EngineName = Literal["llguidance", "xgrammar", "outlines-core"]

# The engines that can mask each kind of constraint, fastest first.
CAPABILITIES: dict[SketchKind, tuple[EngineName, ...]] = {
    "json": ("llguidance", "xgrammar", "outlines-core"),
    "regular": ("llguidance", "xgrammar", "outlines-core"),
    "recursive": ("xgrammar", "llguidance"),
}

LOOK_AHEAD = 64  # the most tokens in a draft


class Matcher(Protocol):
    def feed(self, tokens: list[int]) -> bool:
        """Return False if the engine refuses a token or gives up."""

    def rewind(self, count: int) -> None:
        """Take back up to LOOK_AHEAD tokens."""

    def fill(self, mask: NDArray[np.int32]) -> bool:
        """Set the bit of each token that may come next. Return False if the engine gives up."""


class Engine(Protocol):
    def suits(self, sketch: Sketch) -> bool:
        """Whether the sketch is small enough to compile quickly."""

    def compile(self, sketch: Sketch) -> bytes:
        """Do the work that might crash or stall. This runs in a sandbox."""

    def load(self, compiled: bytes) -> Callable[[], Matcher]: ...


def load_engine(name: EngineName, vocabulary: Vocabulary) -> Engine:
    engine: Engine = importlib.import_module(f"{__name__}.{name.replace('-', '_')}").Engine(
        vocabulary
    )
    return engine
