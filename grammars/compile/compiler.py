"""Compiles constraints, and checks texts against them.

All of this runs in a sandbox process, as any of it may stall or crash.
"""

import pickle
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import psutil

from castwell.grammars import limits
from castwell.grammars.constraint import (
    Constraint,
    EngineUnavailableError,
    TooComplexError,
    UnsatisfiableError,
)
from castwell.grammars.cursor import Form, conversions_from, with_conversions
from castwell.grammars.decoding.bans import Bans
from castwell.grammars.decoding.closing import Plan, find_first_plan
from castwell.grammars.decoding.compiled import Compiled
from castwell.grammars.decoding.guide import Guide
from castwell.grammars.decoding.matcher import LazyMatcher, bitmask_words
from castwell.grammars.engines import CAPABILITIES, Engine, EngineName
from castwell.grammars.engines.capacity import can_compile
from castwell.grammars.engines.sketch import Sketch
from castwell.grammars.forms.parsing import parse
from castwell.grammars.search import Fuel, endings
from castwell.grammars.vocabulary import Segmenter, Vocabulary

_SHORTEST_TEXT_FUEL = 60_000
_MAX_PROBED_TOKENS = 64
_ENGINE_LIMIT_ERRORS = (ValueError, RuntimeError, RecursionError, MemoryError)

# For estimating the size of a loaded constraint.
_UNPICKLED_GROWTH = 12
_LOADED_MASKS_GROWTH = 4
_LAZY_BYTES = 256 << 10  # what an engine, a validator and the drafter add as it is used

EngineOrReason = Engine | str  # the reason why the engine cannot be had


class Blueprint(NamedTuple):
    """A compiled constraint, as bytes that can go to another process."""

    pickled_form: bytes
    engine: EngineName
    masks: bytes
    min_tokens: int
    size: int  # an estimate of its bytes once it is loaded

    def load(self, engine: Engine) -> Compiled:
        form = _load_form(self.pickled_form)
        form.warm()
        return Compiled(form, self.engine, engine.load(self.masks), self.min_tokens, self.size)


class Compiler:
    """Its public methods are the jobs that a sandbox can run."""

    def __init__(
        self, vocabulary: Vocabulary, get_engine: Callable[[EngineName], EngineOrReason]
    ) -> None:
        self._vocabulary = vocabulary
        self._get_engine = get_engine

    def compile(
        self,
        constraint: Constraint,
        only_engine: EngineName | None = None,
        ruled_out: frozenset[EngineName] = frozenset(),
    ) -> Blueprint:
        """Masks come from the first engine that can give them, of those not `ruled_out`.

        It is an error if `only_engine` is needed and cannot be loaded.
        """
        # A schema's validator is measured, as it can be far larger than the schema.
        heap_before = _native_heap_bytes()
        form = parse(constraint)
        form.warm()
        validator_bytes = max(_native_heap_bytes() - heap_before, 0)

        shortest_tokens = self._shortest_tokens(form)
        pickled_form = pickle.dumps(form)
        size = len(pickled_form) * _UNPICKLED_GROWTH + validator_bytes + _LAZY_BYTES
        if size > limits.COMPILED_BYTES:
            raise TooComplexError(
                f"once compiled, the constraint would take over {limits.COMPILED_BYTES >> 20} MiB"
            )

        engine_name: EngineName = "cursor"
        masks = b""
        if form.has_masks and only_engine != "cursor":
            sketch = Sketch.of(form.sketch(), constraint.kind == "json")
            engine_name, masks = self._first_masks(sketch, shortest_tokens, only_engine, ruled_out)
        size += len(masks) * _LOADED_MASKS_GROWTH
        min_tokens = max(len(shortest_tokens), 1)
        return Blueprint(pickled_form, engine_name, masks, min_tokens, size)

    def _shortest_tokens(self, form: Form) -> tuple[int, ...]:
        """Return the tokens of the cheapest text that the form allows and the model can spell."""
        segmenter = Segmenter(self._vocabulary)
        start = form.as_written(form.start())
        for text in endings(start, Fuel(_SHORTEST_TEXT_FUEL)):
            if segmenter.count(text) is not None:
                break
        else:
            message = "the model's tokens cannot spell any text that the constraint allows"
            raise UnsatisfiableError(message)
        end = start.advance(text) or start
        conversions = conversions_from(end.latest_conversion)
        fault = form.fault(with_conversions(text, 0, conversions).decode())
        if fault:
            raise UnsatisfiableError(f"no text could be found that passes validation: {fault}")
        return segmenter.tokens(text)

    def _first_masks(
        self,
        sketch: Sketch,
        sample: tuple[int, ...],
        only_engine: EngineName | None,
        ruled_out: frozenset[EngineName],
    ) -> tuple[EngineName, bytes]:
        for name in CAPABILITIES[sketch.kind]:
            is_allowed = only_engine in (None, name) and name not in ruled_out
            if not is_allowed or not can_compile(name, sketch):
                continue
            engine = self._get_engine(name)
            if not isinstance(engine, str):
                masks = self._tested_masks(engine, sketch, sample)
                if masks is not None:
                    return name, masks
            elif only_engine:
                raise EngineUnavailableError(f"--engine names {name}, which {engine}")
        return "cursor", b""

    def _tested_masks(
        self, engine: Engine, sketch: Sketch, sample: tuple[int, ...]
    ) -> bytes | None:
        """Compile the sketch, or return None if it is past one of the engine's own limits.

        The result is loaded and used as the worker will, so an engine fails here if anywhere.
        """
        # Only a caller's own grammar or regex can be ambiguous enough to stall a matcher midway.
        probed_tokens = []
        if sketch.kind != "json":
            probed_tokens = list(sample[:_MAX_PROBED_TOKENS])
        bitmask = np.zeros(bitmask_words(self._vocabulary.size), np.int32)
        try:
            masks = engine.compile(sketch)
            matcher = LazyMatcher(engine.load(masks))
            for count in range(len(probed_tokens) + 1):
                if not matcher.fill(bitmask, probed_tokens[:count], []):
                    return None
        except _ENGINE_LIMIT_ERRORS:
            return None
        return masks

    def first_plan(self, pickled_form: bytes, bans: Bans) -> Plan:
        return find_first_plan(_load_form(pickled_form), self._vocabulary, bans)

    def check(self, blueprint: Blueprint, texts: list[str]) -> list[bool]:
        """Return, for each text, whether decoding could have produced it."""
        engine = self._get_engine(blueprint.engine)
        if isinstance(engine, str):
            raise EngineUnavailableError(f"{blueprint.engine} {engine}")
        compiled = blueprint.load(engine)
        return [self._could_produce(compiled, text.encode()) for text in texts]

    def _could_produce(self, compiled: Compiled, text: bytes) -> bool:
        guide = Guide(compiled, self._vocabulary, budget=len(text) + compiled.min_tokens)
        for token in self._vocabulary.encode_uncached(text):
            if guide.output.cursor.needs_mask:
                mask = guide.masks.compute_mask()
                if mask is not None and not mask[token]:
                    return False
            if not guide.offer(token):
                return False
        return guide.output.text == text and guide.output.cursor.is_accepting


def _load_form(pickled_form: bytes) -> Form:
    # `Compiler.compile` made these bytes. They never come from a caller.
    form: Form = pickle.loads(pickled_form)  # noqa: S301
    return form


def _native_heap_bytes() -> int:
    """What native libraries hold. Python's small objects are not among it."""
    heap = psutil.heap_info()
    return heap.heap_used + heap.mmap_used
