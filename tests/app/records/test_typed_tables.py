"""Workbooks and Parquet, in and out. Workbooks are made and checked with another library."""

import json
from datetime import date, datetime
from pathlib import Path

import openpyxl
import pyarrow
import pytest
from pyarrow import parquet

from tests.app.records.stand_in import replying
from tests.app.records.test_reruns import run
from tests.support import record

STRING = {"type": "string"}
SCHEMA = record(
    who={"anyOf": [{"$ref": "#/$defs/who"}, {"type": "null"}]},
    day=STRING | {"format": "date"},
    count={"type": "integer"},
    tags={"type": "array", "items": STRING},
) | {"$defs": {"who": record(name=STRING, age={"type": ["integer", "null"]})}}
NAMES = ["id", "Text", "seen", "who.name", "who.age", "day", "count", "tags", "status", "note"]
TEXTS = ["=1+1", "<r>a & b</r>", "https://example.com"]
SEEN = date(2024, 1, 2)


@pytest.fixture(autouse=True)
def nested_records(stand_in):
    Path("schema.json").write_text(json.dumps(SCHEMA))
    rest = {"day": "2024-03-14", "count": 1234567890123456789, "tags": ["a"]}
    stand_in.answer = lambda text: replying({"who": {"name": text, "age": None}, **rest})


def write_workbook(**sheets):
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cell in (cell for row in sheet for cell in row if cell.data_type == "f"):
            cell.data_type = "s"
    workbook.save("in.xlsx")


def test_a_workbook_keeps_its_types_and_text_is_never_a_formula():
    rows = [[number, text, SEEN] for number, text in enumerate(TEXTS)]
    write_workbook(notes=[["Read me"]], data=[["Export"], [], NAMES[:3], rows[0], [], *rows[1:]])
    result = run(source="in.xlsx", output="out.xlsx")
    assert result.exit_code == 0
    assert "passed over 1 line" in result.stderr

    header, *written = openpyxl.load_workbook("out.xlsx").active
    assert [cell.value for cell in header] == [*NAMES, "confidence", "sources"]
    assert [row[3].value for row in written] == TEXTS
    assert all(cell.data_type != "f" and not cell.hyperlink for row in written for cell in row)
    assert [cell.value for cell in written[0][:8]] == [
        *[0, "=1+1", datetime(2024, 1, 2), "=1+1", None, datetime(2024, 3, 14)],
        *["1234567890123456789", '["a"]'],
    ]


def test_parquet_keeps_its_types_for_batch_too():
    rows = [{"id": 1, "Text": "=Ada", "seen": SEEN}, {"id": 2, "Text": None, "seen": None}]
    parquet.write_table(pyarrow.Table.from_pylist(rows), "in.parquet")
    result = run("--prompt", "{text}", command="batch", source="in.parquet", output="out.parquet")
    assert result.exit_code == 3
    written = parquet.read_table("out.parquet")
    values = [1, "=Ada", SEEN, "=Ada", None, date(2024, 3, 14), 1234567890123456789, ["a"], "ok"]
    assert written.to_pylist()[0] == dict(zip(NAMES, [*values, None], strict=True))
    assert written.schema.field("who.age").type == pyarrow.int64()


def test_a_column_of_mixed_values_becomes_text():
    Path("in.jsonl").write_text('{"text": "a", "id": 1}\n{"text": "b", "id": "x"}')
    run(source="in.jsonl", output="out.parquet")
    assert parquet.read_table("out.parquet")["id"].to_pylist() == ["1", "x"]


def test_the_user_chooses_between_sheets_that_could_each_be_meant(stand_in):
    write_workbook(May=[["text"], ["a"]], June=[["text"], ["b"]])
    assert "May, June each have text; choose one with --sheet" in run(source="in.xlsx").stderr
    assert run("--sheet", "june", source="in.xlsx").exit_code == 0
    assert stand_in.prompts == ["b"]


def test_a_workbook_is_added_to_unless_it_has_been_edited(stand_in):
    run(output="out.xlsx")
    with Path("in.csv").open("a") as file:
        file.write("3,row 3\n")
    stand_in.prompts.clear()
    assert (run(output="out.xlsx").exit_code, stand_in.prompts) == (0, ["row 3"])
    workbook = openpyxl.load_workbook("out.xlsx")
    assert workbook.active.max_row == 5
    workbook.save("out.xlsx")
    assert "not this job's own" in run(output="out.xlsx").stderr
