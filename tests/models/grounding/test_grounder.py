"""Extraction under a played model, whose wishes a test decides."""

import json
from dataclasses import dataclass

import numpy as np
import pytest

from castwell.grammars.constraint import Constraint
from castwell.grammars.decoding.bans import NO_BANS
from castwell.grammars.decoding.guide import Guide
from castwell.grammars.grounding.cursor import QuotingCursor
from castwell.models.chat.prompt import ChatPrompt, TokenizedPrompt
from castwell.models.engine.first_cursor import first_cursor
from castwell.models.engine.groups import Group
from castwell.models.grounding.grounder import Grounder
from castwell.models.protocol import Generate, Grounding, Sampling
from castwell.models.sampling.sampler import Sampler
from tests.support import record

pytestmark = pytest.mark.model

STRING = {"type": "string"}
DOCUMENT = (
    "ORDER AB-12 for Ada LOVELACE,\n14 Quay Street. Paid 1.234,50 € on 14 March 2024, not late."
)


@dataclass
class Extracted:
    value: object
    support: dict
    confidence: dict


@pytest.fixture
def extract(compile_constraint, vocabulary):
    def run(schema, logits_for, document=DOCUMENT, budget=200):
        constraint = Constraint("json", json.dumps(schema))
        compiled = compile_constraint(constraint)
        request = Generate(ChatPrompt(document=document), constraint, grounding=Grounding({}))
        prompt = TokenizedPrompt([], b"")
        cursor, mentions, _ = first_cursor(Group("", 0), request, prompt, compiled, NO_BANS)
        guide = Guide(compiled, vocabulary, budget, closing=True, start=cursor)
        sampler = Sampler(Sampling(temperature=0), Sampling(), [], vocabulary.size)
        grounder = Grounder(guide, sampler, mentions, request.grounding)
        while not guide.is_finished:
            logits = logits_for(guide.output)
            tokens = grounder.candidates(
                lambda ids, row=logits: row.copy() if ids is None else row[ids]
            )
            is_taken = any(guide.offer(token) for token in tokens if not guide.is_stuck)
            if not is_taken and guide.recover():
                grounder.follow_rollback()
            elif not guide.chose_to_end:
                grounder.review()
        text = guide.output.converted().decode()
        assert compiled.form.fault(text) is None
        evidence = grounder.evidence()
        support = {each.pointer: each.support for each in evidence}
        confidence = {each.pointer: each.confidence for each in evidence}
        return Extracted(json.loads(text), support, confidence)

    return run


@pytest.fixture
def wanting(vocabulary):
    """Return a model that wants this text for the only key, and then to stop."""

    def model(wanted):
        def logits_for(output):
            written = bytes(output.text).partition(b":")[2]
            rest = b" " + wanted.encode() + b"}"
            is_on_track = rest.lower().startswith(written.lower())
            tokens = vocabulary.encode(rest[len(written) :] if is_on_track else b"}")
            logits = np.zeros(vocabulary.size, np.float32)
            logits[tokens[:1]] = 30
            return logits

        return logits_for

    return model


def nullable(schema):
    return {"anyOf": [schema, {"type": "null"}]}


@pytest.mark.parametrize(
    ("schema", "wanted", "value"),
    [
        (STRING, '"Ada Lovelace"', "Ada LOVELACE"),
        (STRING | {"pattern": "^[A-Z]+-[0-9]+$"}, '"ab-12"', "AB-12"),
        (STRING, '"LOVELACE, 14 Quay"', "LOVELACE, 14 Quay"),
        ({"type": "number"}, "1.234,50", 1234.5),
        ({"type": "number"}, "1234.5", 1234.5),
        (STRING | {"format": "date"}, '"14 March 2024"', "2024-03-14"),
        (STRING | {"format": "date"}, '"2024-03-14"', "2024-03-14"),
        ({"enum": ["paid", "open"]}, '"Paid"', "paid"),
    ],
)
def test_what_the_document_states_comes_in_its_own_or_in_json_spelling(
    extract, wanting, schema, wanted, value
):
    extracted = extract(record(a=nullable(schema)), wanting(wanted))
    assert extracted.value == {"a": value}
    assert extracted.support["/a"] == "stated"
    assert extracted.confidence["/a"] > 0.9


INVENTED = [
    (STRING, '"Grace Hopper"'),
    (STRING, '"Ada Byron"'),
    (STRING | {"pattern": "^[0-9]{5}$"}, '"12345"'),
    ({"type": "integer"}, "99"),
    ({"type": "integer"}, "140"),
    ({"type": "integer"}, "1400"),
    (STRING | {"format": "date"}, '"2023-01-01"'),
    (STRING | {"format": "email"}, '"ada@example.com"'),
]


@pytest.mark.parametrize(("schema", "wanted"), INVENTED)
def test_what_it_lacks_is_null_and_no_other_stretch(extract, wanting, schema, wanted):
    assert extract(record(a=nullable(schema)), wanting(wanted)).value == {"a": None}


@pytest.mark.parametrize(("schema", "wanted"), INVENTED)
def test_a_required_value_that_it_lacks_is_unsupported(extract, wanting, schema, wanted):
    assert extract(record(a=schema), wanting(wanted)).support["/a"] == "unsupported"


def test_a_free_value_is_left_alone(extract, wanting):
    for schema, wanted in [(STRING, '"Grace Hopper"'), ({"type": "integer"}, "99")]:
        extracted = extract(record(a=schema | {"x-quote": False}), wanting(wanted))
        assert extracted.value == {"a": json.loads(wanted)}
        assert extracted.support["/a"] == "free"


@pytest.mark.parametrize("wanted", ['["Ada", "Grace"]', '["Ada", "Ada", "Ada"]'])
def test_a_list_ends_where_the_document_has_no_more(extract, wanting, wanted):
    schema = record(a={"type": "array", "items": STRING})
    assert extract(schema, wanting(wanted)).value == {"a": ["Ada"]}


SCHEMAS = [
    STRING,
    {"type": "number"},
    record(a=nullable(STRING), b={"type": "integer", "minimum": 3}, c={"type": "boolean"}),
    {"type": "array", "minItems": 2, "uniqueItems": True, "items": STRING},
    {"type": "array", "items": record(a=STRING | {"minLength": 4}, b={"enum": ["late", 1, None]})},
    {"type": "object", "additionalProperties": nullable(STRING | {"format": "date"})},
]


@pytest.mark.parametrize("schema", SCHEMAS)
def test_under_any_logits_the_record_conforms_and_its_quotes_are_stretches(
    extract, vocabulary, schema
):
    rng = np.random.default_rng(0)
    likely = list(vocabulary.encode(f'{DOCUMENT} null ["", 7]}} "{{"'.encode()))

    def logits_for(output):
        logits = np.zeros(vocabulary.size, np.float32)
        logits[likely] = 12 + 3 * rng.standard_normal(len(likely))
        quote = QuotingCursor.inside(output.cursor).quote
        if quote and quote.offsets and rng.random() < 0.8:
            logits[vocabulary.encode(quote.ending)[0]] = 25
        return logits

    for budget in (12, 20, 40, 40, 40):
        extracted = extract(schema, logits_for, budget=budget)
        for pointer, support in extracted.support.items():
            value = extracted.value
            for step in pointer.split("/")[1:]:
                key = step.replace("~1", "/").replace("~0", "~")
                value = value[int(step) if isinstance(value, list) else key]
            if support == "stated" and isinstance(value, str) and not value[:4].isdigit():
                assert value in " ".join(DOCUMENT.split())
