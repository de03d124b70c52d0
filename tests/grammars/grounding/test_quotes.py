"""The cursor that holds strings to a document, and the search for other values in it."""

import json
import random
import re

import pytest

from castwell.grammars.forms.schema.form import JsonForm
from castwell.grammars.grounding.cursor import QuotingCursor
from castwell.grammars.grounding.mentions import Mentions
from castwell.grammars.grounding.stretches import Stretches
from tests.support import record

WORDS = ["Ada", "ada", "AB-12", "7", "3.50", '"x"', "a\\b", "Zoë", "東京都", "😀", "(é)", "\x07"]
STRING = {"type": "string"}


def start(schema, document):
    return QuotingCursor(JsonForm(json.dumps(schema), False).graph, Stretches(document))


def accepts(schema, document, value):
    end = start(schema, document).advance(json.dumps(value, ensure_ascii=False).encode())
    return end is not None and end.is_accepting


def random_document(rng):
    return "".join(rng.choice(WORDS) + rng.choice([" ", "\n", "  \t", "\xa0"]) for _ in range(12))


def test_every_run_of_words_is_a_quote_whose_places_hold_it():
    rng = random.Random(0)
    for _ in range(100):
        document = random_document(rng)
        first = rng.randrange(10)
        value = " ".join(document.split()[first : first + rng.randint(1, 3)])
        assert accepts(STRING, document, value)
        places = Stretches(document).places(json.dumps(value, ensure_ascii=False)[1:-1].encode())
        assert places
        assert all(document[begin:end].split() == value.split() for begin, end in places)


@pytest.mark.parametrize(
    "keywords", [{}, {"pattern": "^[A-Z]+-[0-9]+$"}, {"minLength": 6, "maxLength": 9}]
)
def test_any_walk_ends_in_a_quote_that_meets_its_keywords_or_in_the_placeholder(keywords):
    rng = random.Random(1)
    form = JsonForm(json.dumps(STRING | keywords), False)
    quotes = 0
    for _ in range(40):
        document = random_document(rng)
        cursor = QuotingCursor(form.graph, Stretches(document))
        placeholder = cursor.ending()
        alphabet = [
            bytes([byte]) for byte in sorted({*json.dumps(document).encode(), *document.encode()})
        ]
        text = b""
        for _ in range(rng.randint(2, 8)):
            allowed = [byte for byte in alphabet if cursor.advance(byte)]
            if allowed:
                text += rng.choice(allowed)
                cursor = cursor.advance(text[-1:])
        assert cursor.advance(cursor.ending()).is_accepting
        text += cursor.ending()
        assert form.fault(text.decode()) is None
        if text != placeholder:
            quotes += 1
            assert json.loads(text) in " ".join(document.split())
    assert quotes > 5


@pytest.mark.parametrize("value", ["Lovelace Ada", "Love", "lace", "ada", "Ada ", "Eva"])
def test_what_is_no_stretch_is_refused(value):
    assert not accepts(STRING, "Ada Lovelace", value)


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (STRING | {"x-quote": False}, "Eva"),
        ({"anyOf": [STRING, {"type": "null"}], "x-quote": False}, "Eva"),
        ({"type": "array", "items": record(name=STRING), "x-quote": False}, [{"name": "Eva"}]),
        ({"$ref": "#/$defs/a", "$defs": {"a": STRING | {"format": "email"}}}, "eva@example.com"),
        ({"enum": ["Eva"]}, "Eva"),
    ],
)
def test_some_strings_are_not_quotes(schema, value):
    assert accepts(schema, "Ada Lovelace", value)


def test_a_free_field_frees_no_other_that_shares_its_definition():
    name = {"$ref": "#/$defs/name"}
    schema = record(a=name | {"x-quote": False}, b=name) | {"$defs": {"name": STRING}}
    assert accepts(schema, "Ada", {"a": "Eva", "b": "Ada"})
    assert not accepts(schema, "Ada", {"a": "Ada", "b": "Eva"})


def test_a_letter_is_no_number():
    assert not Mentions("Bob O'Neil", None, set()).of_number("0")


@pytest.mark.parametrize(
    ("finder", "value", "spelling"),
    [
        ("of_number", "1234.5", "1.234,50"),
        ("of_number", "-123450", "1.234,50"),
        ("of_number", "22", "twenty-two"),
        ("of_number", "3000000", "3 million"),
        ("of_number", "0.15", "15%"),
        ("of_number", "2021", "2021"),
        ("of_formatted", "2024-03-14", "14 March 2024"),
        ("of_formatted", "2024-03-14T15:30:00Z", "14 March 2024 at 3:30 PM"),
        ("of_formatted", "https://example.com", "Example.com"),
        ("of_words", "late_payment", "Late payments"),
    ],
)
def test_a_value_is_found_in_any_spelling(finder, value, spelling):
    document = (
        "Late payments of 1.234,50 € (15%) since 01.02.2021: twenty-two of 3 million; "
        "see Example.com by 14 March 2024 at 3:30 PM"
    )
    mentions = Mentions(document, None, set(), wants_cents=value == "-123450")
    [(begin, end)] = getattr(mentions, finder)(value)
    assert document[begin:end] == spelling
    assert not getattr(mentions, finder)(re.sub(r"\w", "9", value))
