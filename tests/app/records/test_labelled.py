"""Labelled files, as people and jobs write them."""

import json
from pathlib import Path

import click
import pytest

from castwell.app.records.labelled.reading import Reading, read_labelled
from tests.app.records.stand_in import replying
from tests.app.records.test_reruns import run
from tests.support import PERSON, record

STRING = {"type": "string"}
SCHEMA = record(
    name=STRING,
    day={"type": ["string", "null"], "format": "date"},
    total={"type": ["number", "null"]},
    paid={"type": ["boolean", "null"]},
    size={"enum": ["Small", "Large", None]},
    tags={"type": "array", "items": STRING},
    seller={"anyOf": [record(city=STRING, zip=STRING), {"type": "null"}]},
)
SCHEMA["properties"]["note"] = STRING
FULL = {
    "name": "=Ada",
    "day": "2024-04-03",
    "total": -1234.5,
    "paid": True,
    "size": "Large",
    "tags": ["a", "b"],
    "seller": {"city": "Oslo", "zip": "0150"},
    "note": "12",
}
BARE = dict.fromkeys(SCHEMA["required"]) | {"name": "", "tags": []}


def read(path, schema=SCHEMA, **reading):
    return read_labelled(Path(path), schema, Reading(**reading))


@pytest.mark.parametrize("output", ["out.jsonl", "out.csv", "out.xlsx", "out.parquet"])
@pytest.mark.parametrize("source", ["in.csv", "folder"])
def test_a_jobs_output_is_a_labelled_file(stand_in, source, output):
    Path("schema.json").write_text(json.dumps(SCHEMA))
    Path("in.csv").write_text("name,text\nx,full\ny,half\nz,none\n")
    Path("folder").mkdir()
    for text in ("full", "half", "none"):
        Path("folder", f"{text}.txt").write_text(text)
    answers = {"full": replying(FULL), "half": replying(BARE)}
    stand_in.answer = lambda text: answers.get(text, (422, '{"error": {"message": "no"}}', {}))
    run(source=source, output=output)
    labelled = read(output)
    assert labelled.examples == [("full", FULL), ("half", BARE)]
    assert labelled.faults == {3: "it has no record, as its status is failed"}


def test_cells_are_read_as_people_type_them(tmp_path):
    (tmp_path / "a.csv").write_text(
        "Labels of May\n\n"
        "Text;Name;Day;Total;Paid;Size;Tags;Seller.City;Seller.Zip;Note\n"
        'one;=Ada;03.04.2024;-1.234,50 €;YES;large ;["a", "b"];Oslo;0150;12\n'
        ";;;;;;;;;\n"
        "two;;25.12.2024;1.250;;;;;;\n"
    )
    second = BARE | {"day": "2024-12-25", "total": 1250}
    assert read(tmp_path / "a.csv").examples == [("one", FULL), ("two", second)]


def test_a_cell_with_two_readings_needs_a_locale(tmp_path):
    schema = record(day=STRING | {"format": "date"})
    (tmp_path / "a.csv").write_text("text,day\none,03/04/2024\ntwo,2024-01-02\n")
    faults = read(tmp_path / "a.csv", schema).faults
    assert faults == {1: "03/04/2024 can be read in two ways; give --locale"}
    assert read(tmp_path / "a.csv", schema, locale="en_GB").examples[0].value == {
        "day": "2024-04-03"
    }


def test_each_bad_label_is_reported_with_its_row(tmp_path, capsys):
    good = {"name": "Ada", "year": 1815}
    rows = [
        {"text": "a", "value": good | {"year": "soon"}},
        {"text": "b", "value": good},
        {"text": "c", "value": good | {"yaer": 1}},
        {"text": " ", "value": good},
        {"text": "e"},
    ]
    (tmp_path / "a.jsonl").write_text("\n".join([*map(json.dumps, rows), "{oops"]))
    labelled = read(tmp_path / "a.jsonl", PERSON)
    assert (labelled.numbers, list(labelled.faults)) == ([2], [1, 3, 4, 5, 6])
    printed = capsys.readouterr().err
    assert "row 1: the label breaks the schema at #/year" in printed
    assert "row 3: the label has `yaer`" in printed
    assert "5 of 6 rows are left out" in printed


def test_a_field_without_a_column_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("text,name\none,Ada\n")
    with pytest.raises(click.ClickException, match="no column for the field `year`"):
        read(tmp_path / "a.csv", PERSON)


@pytest.mark.parametrize("cell", ["#DIV/0!", "<5", "5%", "(5)", "5-", "NaN", "1 or 2"])
def test_a_cell_that_is_not_plainly_a_number_is_reported(tmp_path, cell):
    (tmp_path / "a.csv").write_text(f"text,total\none,{cell}\ntwo,USD 5\n")
    labelled = read(tmp_path / "a.csv", record(total={"type": ["number", "null"]}))
    assert (labelled.examples, list(labelled.faults)) == ([("two", {"total": 5})], [1])
