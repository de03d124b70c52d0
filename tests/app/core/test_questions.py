"""The second look at a scan's doubted values."""

import json
import math

import pytest

from castwell.app.core.extraction.questions import better_value, questions_about
from castwell.app.core.extraction.scans import scan_record
from castwell.models.protocol import Done, Stats, TokenScore, Usage
from tests.support import record

STRING = {"type": ["string", "null"]}
SCHEMA = record(
    shop_name=STRING | {"description": "As printed"},
    total={"type": "number"},
    sure=STRING,
    absent=STRING,
    day=STRING | {"format": "date"},
    summary=STRING | {"x-quote": False},
    cents={"type": "integer"},
)
VALUES = dict(
    zip(SCHEMA["properties"], ["A Inc.", 1, "a", None, "2024-03-14", "a", 1], strict=True)
)


def done(text, **fields):
    return Done("", text, "stop", None, Usage(0, 0, 0), [], Stats(), **fields)


def first_record():
    confidence = {f"/{key}": 0.4 for key in VALUES} | {"": 0.1, "/sure": 0.95}
    return scan_record(done(json.dumps(VALUES), confidence=confidence), SCHEMA, page=3)


def test_only_doubted_plain_values_are_asked_again():
    name, total = questions_about(first_record(), SCHEMA)
    assert name.text == "What is the shop name? As printed.\nGive a very brief answer."
    assert (total.key, total.is_number) == ("total", True)


def test_a_copied_description_gets_no_confidence():
    written = done('{"shop_name": "As printed"}', confidence={"": 0.99, "/shop_name": 0.99})
    assert scan_record(written, SCHEMA, page=1).content["shop_name"].evidence.confidence == 0


@pytest.mark.parametrize(
    ("key", "answer", "chance", "expected"),
    [
        ("shop_name", " Corner Shop.", 0.3, '"Corner Shop"'),
        ("shop_name", " A Inc.", 0.9, '"A Inc."'),
        ("shop_name", " Corner Shop.", 0.1, None),
        ("shop_name", " As printed.", 0.9, None),
        ("total", " RM 30.30.", 0.9, "30.30"),
        ("total", "1.234,56 €", 0.9, "1234.56"),
        ("total", "-5.00", 0.9, None),
        ("total", "2.5 million", 0.9, None),
        ("total", "RM.", 0.9, None),
    ],
)
def test_an_answer_is_taken_if_it_is_a_likely_value(key, answer, chance, expected):
    first = first_record()
    (question,) = [each for each in questions_about(first, SCHEMA) if each.key == key]
    scores = [TokenScore(b"", math.log(chance), [])]
    better = better_value(first.content[key], question, done(answer, scores=scores), None)
    assert (better and better.json()) == expected
    assert better is None or better.page == 3
