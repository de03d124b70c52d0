"""Compiles constraints and checks texts against them. A sandbox process does this, as any of it may stall or crash."""

import json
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
from castwell.grammars.cursor import Form
from castwell.grammars.decoding.bans import Bans
from castwell.grammars.decoding.closing import Plan, find_first_plan
from castwell.grammars.decoding.compiled import Compiled
from castwell.grammars.decoding.guide import Guide
from castwell.grammars.decoding.matcher import LazyMatcher, bitmask_words
from castwell.grammars.engines import CAPABILITIES, Engine, EngineName
from castwell.grammars.engines.sketch import ANYTHING, Sketch
from castwell.grammars.forms.choices import ChoiceForm
from castwell.grammars.forms.context_free import GrammarForm
from castwell.grammars.forms.regex import RegexForm
from castwell.grammars.forms.schema.form import JsonForm
from castwell.grammars.search import Fuel, endings
from castwell.grammars.syntax.gbnf import looks_like_gbnf, parse_gbnf
from castwell.grammars.syntax.lark import parse_lark
from castwell.grammars.vocabulary import Segmenter, Vocabulary

_PROBED_TOKENS = 64
_UNPICKLED_GROWTH = 12
_LAZY_BYTES = (
    256 << 10
)  # for what an engine, a validator and the drafter add as a constraint is used


class Blueprint(NamedTuple):
    """A compiled constraint, as bytes that can go to another process."""

    form: bytes
    engine: EngineName
    masks: bytes
    min_tokens: int
    size: int  # an estimate of its bytes once it is loaded

    def load(self, engine: Engine) -> Compiled:
        form = _load_form(self.form)
        form.warm()
        return Compiled(form, self.engine, engine.load(self.masks), self.min_tokens, self.size)


def _load_form(pickled: bytes) -> Form:
    form: Form = pickle.loads(pickled)  # noqa: S301 (made by `Compiler.compile`, never sent by a caller)
    return form


def _heap_bytes() -> int:
    """What native libraries hold. Python's small objects are not among it."""
    heap = psutil.heap_info()
    return heap.heap_used + heap.mmap_used


def parse(constraint: Constraint) -> Form:
    source = constraint.source
    if len(source) > limits.SOURCE_CHARACTERS:
        raise TooComplexError(
            f"the constraint is over {limits.SOURCE_CHARACTERS:,} characters long"
        )
    match constraint.kind:
        case "json":
            return JsonForm(source, constraint.extra_keys)
        case "regex":
            return RegexForm(source)
        case "choice":
            return ChoiceForm(json.loads(source))
    is_gbnf = constraint.syntax == "gbnf" if constraint.syntax else looks_like_gbnf(source)
    return GrammarForm(parse_gbnf(source) if is_gbnf else parse_lark(source))


class Compiler:
    def __init__(
        self, vocabulary: Vocabulary, engine: Callable[[EngineName], Engine | str]
    ) -> None:
        """`engine` returns the named engine, or the reason why it cannot be had."""
        self._vocabulary, self._engine = vocabulary, engine

    def compile(self, constraint: Constraint) -> Blueprint:
        return self._compile(constraint, masked=True)

    def compile_unmasked(self, constraint: Constraint) -> Blueprint:
        """For a constraint that overwhelms its engine: the masks allow any text, and the cursor works alone."""
        return self._compile(constraint, masked=False)

    def _compile(self, constraint: Constraint, masked: bool) -> Blueprint:
        heap_before = _heap_bytes()
        form = parse(constraint)
        form.warm()
        validator_bytes = max(
            _heap_bytes() - heap_before, 0
        )  # it can be far larger than its schema
        segmenter = Segmenter(self._vocabulary)
        shortest = next(
            (t for t in endings(form.start(), Fuel(60_000)) if segmenter.count(t) is not None), None
        )
        if shortest is None:
            raise UnsatisfiableError(
                "the model's tokens cannot spell any text that the constraint allows"
            )
        if fault := form.fault(shortest.decode()):
            raise UnsatisfiableError(f"no text could be found that passes validation: {fault}")
        tokens = segmenter.tokens(shortest)
        sketch = Sketch.of(form.sketch(), constraint.kind == "json")
        pickled = pickle.dumps(form)
        size = len(pickled) * _UNPICKLED_GROWTH + validator_bytes + _LAZY_BYTES
        if size > limits.COMPILED_BYTES:
            raise TooComplexError(
                f"once compiled, the constraint would take over {limits.COMPILED_BYTES >> 20} MiB"
            )
        name, engine = self._engine_for(sketch)
        masks = self._tested_masks(engine, sketch, tokens) if masked else None
        masks = masks or engine.compile(ANYTHING)
        return Blueprint(pickled, name, masks, max(len(tokens), 1), size + 4 * len(masks))

    def _engine_for(self, sketch: Sketch) -> tuple[EngineName, Engine]:
        reasons = []
        for name in CAPABILITIES[sketch.kind]:
            engine = self._engine(name)
            if not isinstance(engine, str):
                return name, engine
            reasons.append(f"{name} {engine}")
        what = "a recursive grammar" if sketch.kind == "recursive" else "this constraint"
        raise EngineUnavailableError(f"no engine can enforce {what}: {'; '.join(reasons)}")

    def _tested_masks(
        self, engine: Engine, sketch: Sketch, sample: tuple[int, ...]
    ) -> bytes | None:
        """Compile the sketch, then load and use it as the worker will, so that an engine fails here if anywhere."""
        if not engine.suits(sketch):
            return None
        # Only a caller's own grammar or regex can be ambiguous enough to stall a matcher on the way.
        probed = 0 if sketch.kind == "json" else min(len(sample), _PROBED_TOKENS)
        bits = np.zeros(bitmask_words(self._vocabulary.size), np.int32)
        try:
            compiled = engine.compile(sketch)
            masks = LazyMatcher(engine.load(compiled))
            follows = all(masks.fill(bits, list(sample[:count]), []) for count in range(probed + 1))
        except (
            ValueError,
            RuntimeError,
            RecursionError,
            MemoryError,
        ):  # past one of the engine's own limits
            return None
        return compiled if follows else None

    def first_plan(self, form: bytes, bans: Bans) -> Plan:
        return find_first_plan(_load_form(form).start(), self._vocabulary, bans)

    def check(self, blueprint: Blueprint, texts: list[str]) -> list[bool]:
        """Return, for each text, whether decoding could have produced it."""
        engine = self._engine(blueprint.engine)
        if isinstance(engine, str):
            raise EngineUnavailableError(f"{blueprint.engine} {engine}")
        compiled = blueprint.load(engine)
        return [self._could_produce(compiled, text.encode()) for text in texts]

    def _could_produce(self, compiled: Compiled, text: bytes) -> bool:
        guide = Guide(compiled, self._vocabulary, budget=len(text) + compiled.min_tokens)
        for token in self._vocabulary.encode.__wrapped__(text):
            mask = guide.masks.compute_mask() if guide.output.cursor.needs_mask else None
            if (mask is not None and not mask[token]) or not guide.offer(token):
                return False
        return guide.output.text == text and guide.output.cursor.is_accepting
