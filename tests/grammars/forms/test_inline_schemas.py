"""JSON inside a grammar or a structural tag is enforced as a schema on its own is."""

import json
import random

import numpy as np
import pytest

from castwell.grammars.constraint import Constraint, UnsatisfiableError
from castwell.grammars.decoding.guide import Guide
from castwell.grammars.forms.parsing import parse
from castwell.grammars.forms.schema.form import JsonForm
from tests.grammars import samples
from tests.grammars.decoding.test_guide import decode, of_schema, wanting
from tests.grammars.syntax.test_lark import SEEDS, accepted_among, sketch_of
from tests.grammars.syntax.test_llguidance_lark import CALLS

UNIQUE = {"type": "array", "items": {"enum": [1, 2, 3]}, "uniqueItems": True, "minItems": 2}


def between_brackets(schema):
    return Constraint("grammar", f'start: "<" %json {json.dumps(schema)} ">"')


def in_free_text(schema):
    structures = [{"begin": "<x>", "schema": schema, "end": "</x>"}]
    return Constraint("structural_tag", json.dumps({"structures": structures, "triggers": ["<x"]}))


@pytest.mark.parametrize("seed", SEEDS)
def test_an_inline_schema_has_the_texts_that_it_has_alone(seed):
    rng = random.Random(seed)
    for _ in range(4):
        schema = samples.schema(rng)
        try:
            alone = parse(of_schema(schema))
        except UnsatisfiableError:
            with pytest.raises(UnsatisfiableError, match="line 1, column 12"):
                parse(between_brackets(schema))
            continue
        inline = parse(between_brackets(schema))
        for _ in range(15):
            text = json.dumps(samples.value(rng), ensure_ascii=False)
            assert samples.accepts(inline, f"<{text}>") == samples.accepts(alone, text), schema
        sketch = sketch_of(inline)
        for text in filter(None, [samples.wander(inline, rng, steps) for steps in (0, 5, 20)]):
            assert alone.fault(text[1:-1]) is None, (schema, text)
            assert inline.fault(text) is None, (schema, text)
            assert samples.accepts(sketch, text), (schema, text)


def test_several_values_may_be_open_at_once():
    source = 'start: %json {"type": "integer"} "0!" | %json {"type": "number", "minimum": 5} "?"'
    form = parse(Constraint("grammar", source))
    assert accepted_among(["10!", "100!", "10?", "5.5?", "0!", "1?"], form) == [
        "10!",
        "100!",
        "10?",
        "5.5?",
    ]


def test_the_final_validation_asks_the_schemas_validator(monkeypatch):
    form = parse(in_free_text(UNIQUE))
    text = "é<x>[1, 2]</x> <x>[3,1]</x>"
    assert form.fault(text) is None
    monkeypatch.setattr(JsonForm, "fault", lambda _, value: "no" if value == "[3,1]" else None)
    assert form.fault(text) is not None


def test_the_ending_passes_the_checks_of_a_value_that_has_not_begun():
    cursor = parse(in_free_text(UNIQUE)).start().advance(b"so <x")
    assert cursor.is_certain
    assert cursor.advance(cursor.ending()).is_accepting


def test_a_repeated_item_is_not_written(compile_constraint, vocabulary):
    compiled = compile_constraint(in_free_text(UNIQUE))
    guide = Guide(compiled, vocabulary, budget=30, closing=True)
    text = decode(guide, wanting("So <x>[1, 1]</x>", vocabulary))
    assert text.startswith("So <x>[1,")
    assert compiled.form.fault(text) is None


@pytest.mark.parametrize("engine", ["llguidance", "xgrammar"])
def test_masks_narrow_within_a_tag(compile_constraint, vocabulary, engine):
    guide = Guide(compile_constraint(in_free_text(UNIQUE), engine), vocabulary, budget=50)
    assert not guide.output.cursor.needs_mask
    assert all(map(guide.offer, vocabulary.encode(b"So <x>[1,")))
    assert 0 < guide.masks.compute_mask().sum() < 100


def test_closing_always_ends_in_time(compile_constraint, vocabulary):
    rng = np.random.default_rng(0)
    lazy_or_not = 'start: x "1" | /[a-z;]+/ ";0"{2} | "!" x\nx[lazy]: /[a-z]*;/'

    def at_random(guide):
        return rng.permutation(np.flatnonzero(guide.masks.compute_mask()))[:200]

    for constraint in (
        between_brackets(UNIQUE),
        between_brackets({"type": "string", "pattern": "^a+é$", "maxLength": 5}),
        Constraint("grammar", CALLS.replace("call*", "call+")),
        Constraint("grammar", lazy_or_not),
    ):
        compiled = compile_constraint(constraint)
        for spare in (0, 1, 3, 12):
            guide = Guide(compiled, vocabulary, compiled.min_tokens + spare, closing=True)
            assert compiled.form.fault(decode(guide, at_random)) is None, constraint
