"""What the core does around the model: the schema it asks, sources, and merging."""

import copy
import json
import random

import jsonschema_rs
import pytest

from castwell.app.core.extraction.asking import ask_every_key
from castwell.app.core.extraction.capitals import in_ordinary_case
from castwell.app.core.extraction.merging import merge
from castwell.app.core.extraction.sources import SourcePicker
from castwell.app.core.extraction.values import Value
from castwell.grammars.grounding.cues import Cues
from castwell.grammars.grounding.mentions import Mentions
from castwell.models.protocol import Evidence

STRING = {"type": "string"}


def found(content, document="", key="", confidence=0.5, **facts):
    """Return a value as a worker reports it, with every place at which the document has it."""
    if isinstance(content, dict):
        content = {name: found(each, document, name, confidence) for name, each in content.items()}
    elif isinstance(content, list):
        content = [found(each, document, key, confidence) for each in content]
    mentions = Mentions(document, None, set())
    places = mentions.stretches.places(content.encode()) if isinstance(content, str) else []
    affinities = list(map(Cues(mentions, key, "").affinity, places))
    support = "absent" if content is None else "stated"
    return Value(content, Evidence("", support, confidence, places, affinities, **facts))


def starts(record, document):
    value = found(record, document)
    SourcePicker(document).pick(value)
    return {pointer: each.source[0] for pointer, each in value.walk() if each.source}


def test_words_that_occur_twice_are_taken_from_beside_their_label():
    document = "Paris Ltd\nBilling city: Paris\nShipping city: Paris"
    assert starts({"shipping_city": "Paris", "billing_city": "Paris"}, document) == {
        "/shipping_city": document.rindex("Paris"),
        "/billing_city": document.index("Paris", 1),
    }


def test_an_item_takes_its_values_from_its_own_line():
    document = "2 pears\n2 plums\n2 figs\n2 figs"
    items = [{"count": "2", "name": name} for name in ("plums", "pears", "figs", "figs")]
    assert list(starts(items, document).values()) == [8, 10, 0, 2, 16, 18, 23, 25]


def test_of_two_unsure_claims_to_one_stretch_the_better_stays():
    document = "It has a high rating"
    members = {key: found("high", document, key, is_nullable=True) for key in ("price", "rating")}
    record = Value(members, Evidence("", "stated", 1))
    SourcePicker(document).pick(record)
    assert record.plain() == {"price": None, "rating": "high"}


def test_parts_merge_by_confidence_and_lists_lose_only_other_parts_duplicates():
    parts = [
        found({"a": "weak", "b": None, "c": ["x", "y", "y"]}, confidence=0.3),
        found({"a": "sure", "b": None, "c": ["Y", "z"]}, confidence=0.9),
        found({"a": None, "b": "only", "c": []}, confidence=0.99),
    ]
    assert merge(parts).plain() == {"a": "sure", "b": "only", "c": ["x", "y", "y", "z"]}


def test_a_stray_quote_from_one_part_does_not_outweigh_the_others():
    stray = found("junk", confidence=0.05, is_quote=True, is_nullable=True)
    assert merge([stray, found(None)]).plain() is None
    assert merge([Value([stray], stray.evidence), found(["x"])]).plain() == ["x"]


def test_a_joined_list_keeps_to_its_size_and_says_so():
    parts = [found(["x"], confidence=0.2, max_items=2), found(["y", "z"], max_items=2)]
    merged = merge(parts)
    assert (merged.plain(), merged.is_closed) == (["y", "z"], True)
    pairs = [found([1, 2], is_tuple=True), found([3, 4], confidence=0.9, is_tuple=True)]
    assert merge(pairs).plain() == [3, 4]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        (STRING, "x"),
        ({"enum": ["x"]}, "x"),
        ({"$ref": "#/$defs/a"}, {"b": 1}),
        ({"anyOf": [{"type": "number"}, STRING]}, 1),
        (True, 1),
    ],
)
def test_an_optional_key_is_asked_and_may_be_null(field, value):
    schema = {"properties": {"a": field}, "$defs": {"a": {"properties": {"b": {"const": 1}}}}}
    assert ask_every_key(schema)
    is_valid = jsonschema_rs.validator_for(schema).is_valid
    assert [is_valid(each) for each in ({"a": value}, {"a": None}, {})] == [True, True, False]


@pytest.mark.parametrize(
    "keywords",
    [{"maxProperties": 1}, {"oneOf": [{"required": ["a"]}]}, {"items": {"$ref": "#/properties/a"}}],
)
def test_keys_whose_presence_has_a_meaning_are_left_to_the_model(keywords):
    schema = {"properties": {"a": STRING, "b": STRING}, **keywords}
    before = copy.deepcopy(schema)
    assert not ask_every_key(schema)
    assert json.dumps(schema) == json.dumps(before)


def test_ordinary_case_keeps_every_offset():
    rng = random.Random(0)
    words = ["TOTAL", "İSTANBUL", "STRAẞE", "USD", "UTC", "A@B.COM", "ǄX", "12:30"]
    text = " ".join(rng.choices(words, k=200))
    shown = in_ordinary_case(text)
    assert list(map(len, shown.split())) == list(map(len, text.split()))
    assert {"Total", "USD", "UTC", "A@B.COM"} <= set(shown.split())
    assert in_ordinary_case("IBM sold it. " * 100) == "IBM sold it. " * 100
