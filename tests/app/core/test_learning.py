"""What labelled rows teach: the nearest examples, free fields, answers' texts and confidence."""

import json
import math
import random

import pytest

from castwell.app.core.extraction.plan import Plan
from castwell.app.core.learning import calibration
from castwell.app.core.learning.examples import MAX_SHOWN, SHOWN_CHARACTERS, Example, Examples
from castwell.app.core.learning.quoting import find_quoting, free_fields
from castwell.app.core.learning.tuning import read_tuning
from castwell.app.records.evaluation.statistics import calibration_error
from castwell.grammars.constraint import Constraint
from castwell.models.errors import StartError
from castwell.models.protocol import Values
from tests.support import PERSON, record

STRING = {"type": "string"}
WORDS = ["kettle", "ladder", "violin", "saddle", "anchor", "pillow", "magnet", "barrel", "candle"]


def plan_for(schema, free=()):
    return Plan(Constraint("json", json.dumps(schema)), "examples", list(free))


@pytest.mark.parametrize("many_rows", [1, 1000], ids=["words", "grams"])
def test_the_nearest_row_goes_last_and_is_not_the_text_itself(monkeypatch, many_rows):
    monkeypatch.setattr("castwell.app.core.learning.examples._MANY_ROWS", many_rows)
    rng = random.Random(0)
    texts = [f"{' '.join(rng.sample(WORDS, 3))} no. {number:04}" for number in range(200)]
    examples = Examples([Example(text, None) for text in [*texts, texts[7].upper(), "?"]])
    for number in range(8, 200, 9):
        *others, last = examples.nearest(texts[number])
        assert (last, others, len(others)) == (number, sorted(others), MAX_SHOWN - 1)
    assert not {7, 200} & set(examples.nearest(texts[7], skips_same_text=True))
    assert len(examples.nearest("日本語")) == MAX_SHOWN


def test_a_few_examples_are_shown_as_given():
    examples = Examples([Example(word, None) for word in WORDS[:3]])
    assert examples.nearest("kettle") == [0, 1, 2]
    assert examples.nearest("Ladder!", skips_same_text=True) == [0, 2]


def test_a_long_example_keeps_the_passages_with_its_values():
    filler = "Nothing to see here. " * 500
    row = Example(f"Title. {filler}Signed, ADA BYRON. {filler}Total 120.00", ["Ada Byron", 120.0])
    (shown,) = Examples([row]).shown([0])
    assert len(shown.text) < 1.1 * SHOWN_CHARACTERS
    assert all(each in shown.text for each in ("Title.", "ADA BYRON", "120.00"))


def test_a_field_is_free_if_its_labels_do_not_quote():
    item = record(name=STRING, code=STRING)
    schema = record(
        city=STRING,
        phone=STRING,
        summary=STRING,
        marked=STRING | {"x-quote": True},
        day=STRING | {"format": "date"},
        mood={"enum": ["glad", "sad"]},
        count={"type": "integer"},
        price={"type": "number"},
        items={"anyOf": [{"type": "array", "items": {"$ref": "#/$defs/item"}}, {"type": "null"}]},
    ) | {"$defs": {"item": item}}
    text = "Oslo, 14 March 2024: a kettle and a pan for 1.234,50 €. Call 555-123-4567."
    value = {
        "city": "Oslo",
        "phone": "5551234567",
        "summary": "An order",
        "marked": "Norway",
        "day": "2024-03-14",
        "mood": "glad",
        "count": 2,
        "price": 1234.5,
        "items": [{"name": "kettle", "code": "K1"}],
    }
    rows = [Example(text, value)] * 9 + [Example(text, value | {"city": "Olso"})]
    free = free_fields(find_quoting(schema, rows, None))
    assert free == [("phone",), ("summary",), ("count",), ("items", "code")]
    marked = plan_for(schema, free).schema
    assert marked["$defs"]["item"]["properties"] == {
        "name": STRING,
        "code": STRING | {"x-quote": False},
    }


def test_an_answer_is_written_as_serving_would_write_it():
    day = STRING | {"format": "date"}
    properties = {"who": STRING, "note": STRING, "day": day, "total": {"type": "number"}}
    text = "Zoë  Brandt (UK) paid 4.70 on 14 March 2024."
    example = Example(text, {"total": 4.7, "day": "2024-03-14", "who": "zoë brandt (uk)"})
    answer = plan_for({"type": "object", "properties": properties}).lesson(example, Values()).answer
    assert (
        answer == '{"who": "Zoë Brandt (UK)", "note": null, "day": "14 March 2024", "total": 4.70}'
    )


@pytest.mark.parametrize("seed", range(3))
def test_calibration_mends_a_model_that_is_too_sure(seed):
    rng = random.Random(seed)

    def rated():
        odds = [10 ** rng.uniform(0, 4) for _ in range(5)]
        return [(each / (1 + each), rng.random() < each**0.4 / (1 + each**0.4)) for each in odds]

    fitted = calibration.fit([rated() for _ in range(200)])
    raw = []
    mended = []
    for values in (rated() for _ in range(600)):
        confidences, flags = zip(*values, strict=True)
        raw += values
        mended += zip(fitted.chances(confidences), flags, strict=True)
    assert calibration_error(mended) < 0.05 < 0.08 < calibration_error(raw)


def test_calibration_without_mistakes_keeps_doubt_and_shares_it():
    fitted = calibration.fit([[(1.0, True), (0.9, True)]] * 20 + [[]])
    among_sure, _ = fitted.chances([0.999, 0.999])
    beside_doubt, doubtful = fitted.chances([0.999, 0.3])
    assert doubtful < 0.5 < 0.9 < beside_doubt < 0.98 < among_sure


def test_a_large_record_is_not_doubted_for_its_size():
    unchanged = calibration.Calibration(slope=1, intercept=0)
    assert math.prod(unchanged.chances([0.5] + [1.0] * 200)) > 0.45


def test_a_stored_tuning_of_version_1_opens(tmp_path):
    stored = {
        "version": 1,
        "base_model": "owner/model",
        "schema": PERSON,
        "instruction": "Answer in JSON.",
        "free_fields": [["name"]],
        "weights_sha256": "ab",
        "calibration": {"slope": 2, "intercept": 0.5},
    }
    (tmp_path / "castwell.json").write_text(json.dumps(stored))
    tuning = read_tuning(tmp_path)
    assert (tuning.instruction, tuning.free_fields) == ("Answer in JSON.", [("name",)])
    assert tuning.calibration.chances([0.5, 0.9]) == pytest.approx([0.6085, 0.9678], abs=1e-4)
    assert tuning.fits(record(year={"type": "number"}, name=STRING))
    assert not tuning.fits(record(name=STRING))
    (tmp_path / "castwell.json").write_text('{"version": 2}')
    with pytest.raises(StartError, match="later Castwell"):
        read_tuning(tmp_path)
