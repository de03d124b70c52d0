"""`castwell eval`, and what `extract` does with examples and confidence."""

import json
import random
from pathlib import Path

import pytest
from click.testing import CliRunner

from castwell.app.cli.main import main
from castwell.app.records.evaluation.comparing import compare
from castwell.app.records.evaluation.statistics import Share, area_under_roc
from tests.app.records.stand_in import echo, table
from tests.app.records.test_reruns import names_in, run


def label_rows(count):
    rows = [{"text": f"row {n}", "value": {"name": f"row {n}", "year": 1815}} for n in range(count)]
    Path("labels.jsonl").write_text("\n".join(map(json.dumps, rows)))


def evaluate(*options):
    arguments = ["eval", "labels.jsonl", "--schema", "schema.json", *options]
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def answering(names, confidences):
    def answer(text):
        number = int(text.split()[1])
        status, reply, headers = echo(names.get(number, text))
        confidence = {"/name": confidences.get(number, 0.99), "/year": 1.0, "": 0.1}
        return status, json.dumps(json.loads(reply) | {"confidence": confidence}), headers

    return answer


def verdicts(label, found):
    return [(each.field, each.pointer, each.verdict) for each in compare(label, found)]


@pytest.mark.parametrize(
    ("label", "found", "verdict"),
    [
        ("Acme, Inc.", "ACME  inc", "right"),
        ("03/04/2024", "03-04-2024", "right"),
        (25, 25.0, "right"),
        ([], None, "right"),
        ("1.5 kg", "15 kg", "wrong"),
        ("A-", "A", "wrong"),
        ("-5", "5", "wrong"),
        (True, 1, "wrong"),
        (None, False, "invented"),
        (0, None, "missed"),
    ],
)
def test_single_values(label, found, verdict):
    assert verdicts(label, found) == [("", "", verdict)]


def test_items_are_matched_by_what_they_share():
    label = {"items": [{"a": "x", "b": 1}, {"a": "y", "b": 2}], "to": {"city": "Oslo"}}
    found = {"items": [{"a": "z", "b": None}, {"a": "y", "b": 3}, {"a": "x", "b": 1}], "to": None}
    assert [each for each in verdicts(label, found) if each[2] != "right"] == [
        ("items[].a", "/items/0/a", "invented"),
        ("items[].b", "/items/1/b", "wrong"),
        ("to.city", None, "missed"),
    ]


def test_a_record_is_right_in_any_order_and_wrong_with_any_item_less():
    rng = random.Random(0)

    def made(depth):
        if not depth:
            return rng.choice(["a", "b", 1, 2.5, True])
        return [{"k": made(0), "in": made(depth - 1)} for _ in range(rng.randint(1, 4))]

    def shuffled(value):
        if not isinstance(value, list):
            return value
        return [each | {"in": shuffled(each["in"])} for each in rng.sample(value, len(value))]

    for _ in range(200):
        label = made(2)
        assert {each.verdict for each in compare(label, shuffled(label))} == {"right"}
        assert "missed" in {each.verdict for each in compare(label, shuffled(label)[1:])}


def test_intervals_and_the_area_under_the_curve():
    assert Share.of_rows([True] * 8 + [False] * 2) == Share(0.8, 0.4902, 0.9433, 8, 10)
    assert Share.of([(5, 5)] * 8 + [(0, 5)] * 2).low == 0.4902  # rows fail whole
    assert area_under_roc([(0.9, True), (0.5, True), (0.5, False), (0.1, False)]) == 0.875


def test_eval_gives_figures_a_threshold_and_a_page(stand_in):
    label_rows(10)
    stand_in.answer = answering({3: "<b>x</b>", 4: ""}, {3: 0.6, 4: 0.7, 5: 0.8, 6: 0.5})
    figures = json.loads(evaluate("--json", "--report", "report.html").stdout)
    assert (figures["records"]["share"], figures["all_fields"]["right"]["share"]) == (0.8, 0.9)
    assert figures["fields"]["name"]["missed"]["count"] == 1
    assert [(each["row"], each["verdict"]) for each in figures["mistakes"]] == [
        (5, "missed"),
        (4, "wrong"),
    ]
    page = Path("report.html").read_text()
    assert "&lt;b&gt;x" in page
    assert "<b>" not in page
    assert page.count("<circle") == 5
    assert "use --min-confidence 0.8: 7 of 10 rows pass" in evaluate().stdout
    assert "--min-confidence 0.5: 10 of 10" in evaluate("--accuracy", "0.8").stdout


def test_a_row_without_a_record_is_wrong(stand_in):
    label_rows(2)
    stand_in.answer = lambda text: (422, '{"error": {"message": "too odd"}}', {})
    result = evaluate()
    assert result.exit_code == 3
    assert "2 got no record, and count as wrong. Row 1: too odd" in result.stdout


def test_a_row_is_never_its_own_example(stand_in):
    label_rows(30)
    evaluate("--examples", "labels.jsonl")
    assert len(stand_in.bodies) == 30
    for body in stand_in.bodies:
        assert len(body["examples"]) == 8
        assert body["text"] not in [each["text"] for each in body["examples"]]
        assert body["schema"]["properties"]["year"]["x-quote"] is False


def test_a_job_with_examples_keeps_its_order_and_notices_other_examples(stand_in):
    label_rows(30)
    Path("in.csv").write_text(table(60))
    assert run("--examples", "labels.jsonl", output="out.csv").exit_code == 0
    assert names_in("out.csv") == [f"row {number}" for number in range(60)]
    label_rows(31)
    assert "its options differ" in run("--examples", "labels.jsonl", output="out.csv").stderr


def test_unsure_rows_are_for_review(stand_in):
    stand_in.answer = answering({}, {1: 0.79, 2: 0.8})
    assert run("--min-confidence", "0.8", "--lora", "mine").exit_code == 3
    results = map(json.loads, Path("out.jsonl").read_text().splitlines())
    marks = [(each["status"], each["note"]) for each in results]
    assert marks == [("ok", None), ("review", "unsure: /name"), ("ok", None)]
    assert {body["model"] for body in stand_in.bodies} == {"mine"}


def test_a_model_that_the_server_would_not_use_is_refused(stand_in):
    label_rows(1)
    result = evaluate("--model", "mine")
    assert result.exit_code == 2
    assert "--lora names a server's adapter" in result.stderr
