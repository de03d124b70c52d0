"""Arguments in a model's own syntax, which must come out as JSON that meets the schema."""

import json
import random

import pytest

from castwell.grammars.constraint import Constraint, UnsatisfiableError
from castwell.grammars.cursor import conversions_from, with_conversions
from castwell.grammars.decoding.bans import Bans
from castwell.grammars.decoding.guide import Guide
from castwell.grammars.forms.arguments.form import ArgumentsForm
from castwell.grammars.forms.arguments.moves import write_arguments
from castwell.grammars.values.spellings import Spellings
from castwell.models.chat.families import GEMMA, PYTHON, XML, glm_syntax
from castwell.models.engine.stop_strings import StopStrings
from castwell.models.engine.streaming import Stream
from tests.support import record

each_syntax = pytest.mark.parametrize(
    "syntax", [XML, glm_syntax(""), PYTHON, GEMMA], ids=["xml", "glm", "python", "gemma"]
)
STRING = {"type": "string"}
PIECES = ["a", "7", " ", "\n", "\t", "\x01", "é", "😀", "</p", "<|", *"\"'\\,:=(){}[]<>"]
TRIP = record(
    code={"type": "string", "pattern": "^[A-Z]{2}\\d$"},
    mode={"enum": ["by air", "by sea", 3]},
    note={"type": ["string", "null"], "minLength": 2, "maxLength": 5},
    price={"type": "number", "minimum": 10},
    stops={"type": "array", "items": record(at=STRING), "minItems": 2, "uniqueItems": True},
) | {"additionalProperties": {"type": "boolean"}}


def read(syntax, schema, text):
    """Return the value of a whole text, or None if it is refused."""
    form = ArgumentsForm(json.dumps(schema), False, syntax)
    cursor = form.as_written(form.start())
    data = text.encode()
    for byte in data:
        cursor = cursor and cursor.advance(bytes((byte,)))
    if cursor is None or not cursor.is_accepting:
        return None
    return json.loads(with_conversions(data, 0, conversions_from(cursor.latest_conversion)))


def in_xml(value):
    return f">\n<parameter=a>\n{value}\n</parameter>\n</function>"


def random_value(rng, depth):
    text = "".join(rng.choices(PIECES, k=rng.randrange(6)))
    values = [text, text, rng.choice([True, False, None, 0, -12, 2.5e-9])]
    if depth:
        items = [random_value(rng, depth - 1) for _ in range(rng.randrange(3))]
        values += [items, dict(zip(["k", "é l"], items, strict=False))]
    return rng.choice(values)


@pytest.fixture
def guide_for(compile_constraint, vocabulary):
    def make(syntax, schema, budget=200, prompt=None, **options):
        compiled = compile_constraint(
            Constraint("json", json.dumps(schema), argument_syntax=syntax)
        )
        if prompt:
            options["start"] = Spellings([], [prompt], None).wrap(compiled.start)
        return Guide(compiled, vocabulary, budget, **options)

    return make


def write(guide, text):
    """Offer a text's tokens until one is refused. Return what a stream sends."""
    stream = Stream(guide, StopStrings((), guide))
    deltas = []
    for token in guide.output.vocabulary.encode(text.encode()):
        if not guide.offer(token):
            break
        deltas.append(stream.delta("", [], guide.is_finished))
    return [delta.text for delta in deltas if delta]


@each_syntax
def test_what_is_written_is_read_back(syntax):
    rng = random.Random(0)
    for _ in range(40):
        value = {key: random_value(rng, 2) for key in rng.sample("abc", rng.randrange(4))}
        strings = {key: STRING for key, item in value.items() if isinstance(item, str)}
        schema = {"type": "object", "properties": strings, "additionalProperties": True}
        value = {key: value[key] for key in (*strings, *value)}
        text = write_arguments(syntax, json.dumps(value, ensure_ascii=False))
        assert read(syntax, schema, text) == value


@pytest.mark.parametrize(
    ("kinds", "text", "value"),
    [
        (["string"], "12", "12"),
        (["string"], "null", "null"),
        (["string"], "", ""),
        (["string"], '"a"\n', '"a"\n'),
        (["string", "integer"], "12", 12),
        (["string", "integer"], "12 Main St", "12 Main St"),
        (["string", "null"], "None", None),
        (["string", "null"], "null", None),
        (["string", "null"], "None of them", "None of them"),
        (["string", "array"], "[1, 'a', True]", [1, "a", True]),
        (["string", "array"], "[1] a", "[1] a"),
    ],
)
def test_a_bare_value_is_a_string_unless_the_schema_allows_what_else_it_is(kinds, text, value):
    assert read(XML, record(a={"type": kinds}), in_xml(text)) == {"a": value}


@pytest.mark.parametrize(
    ("syntax", "schema", "text"),
    [
        (XML, {"type": "integer"}, in_xml('"1"')),
        (XML, {"type": "array"}, in_xml("[1")),
        (XML, {"type": "string", "maxLength": 2}, in_xml("abc")),
        (XML, {"type": "string", "minLength": 9}, in_xml("a\n</parameter>")),
        (PYTHON, STRING, "(a='b\")"),
        (PYTHON, STRING, "(a='b', a='c')"),
        (PYTHON, STRING, "()"),
        (GEMMA, STRING, '{a:"b"}'),
    ],
)
def test_what_breaks_the_schema_or_the_syntax_is_refused(syntax, schema, text):
    assert read(syntax, record(a=schema), text) is None


def test_a_key_may_hold_the_mark_that_ends_one():
    assert read(GEMMA, record(**{"dc:title": {}}), "{dc:title:1}") == {"dc:title": 1}


@each_syntax
def test_random_tokens_are_closed_in_time_and_conform_and_stream(guide_for, vocabulary, syntax):
    rng = random.Random(1)
    sample = {"code": "AB1", "mode": "by air", "note": None, "stops": [{"at": "a"}], "x": True}
    text = write_arguments(syntax, json.dumps(sample)) + " ".join(PIECES) + "0123456789"
    pool = [*vocabulary.encode(text.encode()), *rng.sample(range(vocabulary.size), 30)]
    for _ in range(4):
        budget = guide_for(syntax, TRIP).compiled.min_tokens + rng.randrange(10, 60)
        guide = guide_for(syntax, TRIP, budget, closing=True, bans=Bans(["air", "arg_"]))
        stream = Stream(guide, StopStrings((), guide))
        streamed = ""
        while not guide.is_finished:
            if not any(map(guide.offer, rng.sample(pool, 20))):
                guide.recover()
            delta = stream.delta("", [], guide.is_finished)
            streamed += delta.text if delta else ""
        assert streamed == guide.output.converted().decode()
        assert guide.compiled.form.fault(streamed) is None
        assert "air" not in streamed


@each_syntax
def test_values_are_converted_from_the_prompt_s_spelling(guide_for, syntax):
    schema = record(
        day={"type": "string", "format": "date"}, fee={"type": "number"}, n={"type": "integer"}
    )
    guide = guide_for(syntax, schema, prompt="Pay 2,500.50 in March 2024, in 2 parts.")
    text = write_arguments(syntax, '{"day": "March 2024", "fee": 77, "n": 2}')
    value = json.loads("".join(write(guide, text.replace("77", "2,500.50"))))
    assert value == {"day": "2024-03-01", "fee": 2500.5, "n": 2}
    assert guide.output.ambiguous_pointers() == ["/day"]


@each_syntax
def test_a_string_streams_as_it_is_written_and_closing_names_what_it_cut(guide_for, syntax):
    schema = record(a=STRING, b=STRING, c=STRING)
    guide = guide_for(syntax, schema, budget=70, closing=True)
    text = write_arguments(syntax, json.dumps({"a": "x", "b": "one two " * 50, "c": "y"}))
    assert write(guide, text).count(" two") > 3
    while not guide.is_finished:
        guide.recover()
    assert guide.planner.closed_pointers() == ["/b", "/c"]


@each_syntax
def test_hints_lead_through_the_markup(syntax):
    form = ArgumentsForm(json.dumps(record(a={"const": "x"}, b={"const": [1]})), False, syntax)
    cursor = form.as_written(form.start())
    text = b""
    while not cursor.must_end:
        piece = cursor.hint().text[:3]
        assert piece
        text += piece
        cursor = cursor.advance(piece)
    assert text.decode() == write_arguments(syntax, '{"a": "x", "b": [1]}')


def test_the_last_token_may_run_past_the_end(guide_for):
    guide = guide_for(PYTHON, record(a=STRING))
    assert "".join(write(guide, '(a="b"),')) == '{"a":"b"}'
    assert guide.output.text.endswith(b"),")


@pytest.mark.parametrize("schema", [STRING, record(a={"const": "</parameter>"})])
def test_arguments_that_the_syntax_cannot_hold_are_refused(guide_for, schema):
    with pytest.raises(UnsatisfiableError):
        guide_for(XML, schema)
