"""A large schema's graph is built as texts reach it, and means what a whole one would."""

import json
import pickle
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from castwell.grammars import limits
from castwell.grammars.constraint import Constraint, ConstraintError, TooComplexError
from castwell.grammars.forms.schema import lazy
from castwell.grammars.forms.schema.form import JsonForm
from castwell.models.engine.time_limit import TimeLimitExceeded
from tests.grammars.engines.test_engines import follows
from tests.grammars.samples import accepts, wander
from tests.support import record

KINDS = 150


def resources(with_type=True):
    """Shaped like FHIR's: a large union of records, each of which may contain any other."""
    definitions = {}
    for kind in range(KINDS):
        fields = {
            f"field{index}": {"type": "array", "items": record(code={"const": f"{kind}-{index}"})}
            for index in range(40)
        }
        fields |= {
            "contained": {"type": "array", "items": {"$ref": "#"}},
            "day": {"format": "date"},
        }
        definitions[f"Kind{kind}"] = {
            "properties": {"kind": {"const": f"Kind{kind}"}, **fields},
            "required": ["kind"],
            "additionalProperties": False,
        }
        if with_type:
            definitions[f"Kind{kind}"]["type"] = "object"
    return {"oneOf": [{"$ref": f"#/$defs/{name}"} for name in definitions], "$defs": definitions}


def resource(kind, code):
    inner = {"kind": f"Kind{kind}", "field39": [{"code": code}]}
    return json.dumps({"kind": "Kind0", "contained": [inner]})


@pytest.fixture(scope="module")
def pickled():
    return pickle.dumps(JsonForm(json.dumps(resources()), extra_keys=False))


def test_a_text_builds_only_the_values_near_it(pickled):
    form = pickle.loads(pickled)
    built = len(form.graph)
    assert built < KINDS * 40 / 4
    assert accepts(form, resource(149, "149-39"))
    assert not accepts(form, resource(149, "148-39"))
    assert built < len(form.graph) < built + 100
    assert 0 < form.grown_bytes < 1 << 20


@pytest.mark.parametrize(
    "union",
    [
        resources(with_type=False),
        {"oneOf": [{"const": number, "title": "A code"} for number in range(3000)]},
    ],
)
def test_a_large_union_is_not_compared_pair_by_pair(union):
    graph = lazy.LazyGraph(lazy.Document(json.dumps(union)), extra_keys=False)
    assert all(variant.is_certain for variant in graph[0].live)
    assert graph.builder.effort < 15_000


def test_masks_allow_the_values_that_were_not_built_ahead(
    compile_constraint, vocabulary, monkeypatch
):
    monkeypatch.setattr(lazy, "_EFFORT_AHEAD", 0)
    schema = {"properties": {"rows": {"items": record(id={"type": "integer"}, tags={})}}}
    compiled = compile_constraint(Constraint("json", json.dumps(schema)), "llguidance")
    assert (compiled.engine, len(compiled.form.graph)) == ("llguidance", 1)
    text = b'{"rows": [{"id": -1, "tags": {"a": [true, "b"]}}]}'
    assert follows(compiled, vocabulary, vocabulary.encode(text))


def test_a_pattern_that_cannot_be_enforced_is_refused_before_a_text_reaches_it():
    schema = resources()
    schema["$defs"]["Kind149"]["properties"]["field39"]["items"] = {"pattern": r"(a)\1"}
    with pytest.raises(ConstraintError, match=r"Kind149/.*/pattern.*back-reference"):
        JsonForm(json.dumps(schema), extra_keys=False)


def test_a_graph_stops_growing_at_the_limit(pickled, monkeypatch):
    form = pickle.loads(pickled)
    monkeypatch.setattr(limits, "SCHEMA_EFFORT", form.graph.builder.effort)
    with pytest.raises(TooComplexError, match="too many different values"):
        accepts(form, resource(149, "149-39"))


def stop_after(lines):
    """Return a tracer that raises as the worker's timer would."""

    def trace(frame, event, _):
        nonlocal lines
        lines -= 1
        if lines == 0:
            raise TimeLimitExceeded
        return trace

    return trace


def test_building_may_be_stopped_at_any_line(monkeypatch):
    monkeypatch.setattr(lazy, "_EFFORT_AHEAD", 0)
    tags = {"type": "array", "items": {"enum": [[1], [2], 3]}, "uniqueItems": True, "minItems": 2}
    node = {"oneOf": [record(tags=tags), record(next={"$ref": "#"})]}
    pickled = pickle.dumps(JsonForm(json.dumps({"properties": {"a": node}}), extra_keys=False))
    valid = '{"a":{"next":{"a":{"tags":[[2],3]}}}}'
    rng = random.Random(0)
    for _ in range(40):
        form = pickle.loads(pickled)
        sys.settrace(stop_after(rng.randrange(1, 3000)))
        try:
            with pytest.raises(TimeLimitExceeded):
                accepts(form, valid)
        finally:
            sys.settrace(None)
        assert accepts(form, valid)
        assert not accepts(form, valid.replace("3", "[2]"))
        text = wander(form, rng, 12)
        assert text is None or form.fault(text) is None


def test_threads_may_build_one_graph_together(pickled):
    form = pickle.loads(pickled)
    texts = [resource(kind, f"{kind}-39") for kind in range(KINDS - 30, KINDS)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as threads:
            assert all(threads.map(partial(accepts, form), texts))
    finally:
        sys.setswitchinterval(interval)
    assert len(set(form.graph.builder.terms)) == len(form.graph.builder.terms)


def test_a_value_whose_keywords_multiply_is_given_up_soon(monkeypatch):
    monkeypatch.setattr(limits, "SCHEMA_STEPS", 1000)
    ranges = [{"minimum": 2 * index, "maximum": 2 * index + 1} for index in range(100)]
    with pytest.raises(TooComplexError, match="multiply"):
        JsonForm(json.dumps({"type": "number", "oneOf": ranges}), extra_keys=False)
