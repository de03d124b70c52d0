"""A rerun does only what is left."""

import csv
import json
import random
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from castwell.app.cli.main import main
from castwell.app.records.journal import Journal
from tests.app.records.stand_in import echo, table

REFUSAL = 422, json.dumps({"error": {"message": "no"}}), {}
STORED_JOBS = Path(__file__).with_name("stored_jobs")


def run(*options, source="in.csv", output="out.jsonl", command="extract"):
    arguments = [command, source, "--schema", "schema.json", "--output", output, *options]
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def names_in(output):
    if output.endswith(".jsonl"):
        lines = Path(output).read_text().splitlines()
        return [(json.loads(line)["value"] or {}).get("name") for line in lines]
    with Path(output).open(encoding="utf-8-sig", newline="") as file:
        return [row["name"] or None for row in csv.DictReader(file)]


@pytest.mark.parametrize("output", ["out.jsonl", "out.csv"])
def test_however_rows_are_added_and_fail_each_is_answered_once_and_in_order(stand_in, output):
    rng = random.Random(0)
    texts = ["twin", "twin", "two\nlines"]
    answered = []

    def answer(text):
        outcome = rng.choices([echo(text), REFUSAL, (401, "", {})], [6, 2, 1])[0]
        return outcome if is_flaky else echo(text)

    stand_in.answer = answer
    for round_number in range(8):
        is_flaky = round_number < 7
        texts.insert(rng.randint(0, len(texts)), f"row {round_number}")
        with Path("in.csv").open("w", newline="") as file:
            csv.writer(file).writerows([["text"], *([text] for text in texts)])
        answered = set(names_in(output)) - {"twin"} if round_number else set()
        stand_in.prompts.clear()
        result = run("--retry-failed", output=output)
        assert answered.isdisjoint(stand_in.prompts)
    assert result.exit_code == 0
    assert names_in(output) == texts


def test_a_failed_row_is_tried_again_only_when_asked(stand_in):
    stand_in.answer = lambda text: REFUSAL if text == "row 1" else echo(text)
    assert run().exit_code == 3
    stand_in.answer = echo
    stand_in.prompts.clear()
    assert (run().exit_code, stand_in.prompts) == (3, [])
    assert (run("--retry-failed").exit_code, stand_in.prompts) == (0, ["row 1"])


@pytest.mark.parametrize("saves_left", [0, 1])
def test_a_kill_while_the_output_is_put_in_order_loses_nothing(stand_in, monkeypatch, saves_left):
    run()
    Path("in.csv").write_text(table(3).replace("0,", "9,new\n0,"))
    save = Journal.save_progress
    saves = []

    def save_or_die(journal):
        if journal.progress.is_finished:
            saves.append(None)
        if len(saves) > saves_left:
            raise KeyboardInterrupt
        save(journal)

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "save_progress", save_or_die)
        assert run().exit_code == 1
    stand_in.prompts.clear()
    assert (run().exit_code, stand_in.prompts) == (0, [])
    assert names_in("out.jsonl") == ["new", "row 0", "row 1", "row 2"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda: Path("in.csv").write_text(table(3, "other")), "does not have"),
        (lambda: Path("schema.json").write_text("{}"), "options differ"),
        (lambda: Path("out.jsonl").write_text(Path("out.jsonl").read_text() + "mine"), "own"),
    ],
)
def test_no_record_and_no_edit_is_overwritten(stand_in, change, words):
    run()
    Path("in.csv").write_text(table(4))
    change()
    before = Path("out.jsonl").read_bytes()
    assert words in run().stderr
    assert Path("out.jsonl").read_bytes() == before


def test_a_version_1_job_takes_rows_that_were_added_since(stand_in):
    shutil.copytree(STORED_JOBS / "resumable/csv", ".", dirs_exist_ok=True)
    with Path("in.csv").open("a") as file:
        file.write("6;Eva\n")
    run("--prompt", "Extract: {text}", command="batch", output="out.csv")
    assert sorted(stand_in.prompts) == ["Extract: Eva", "Extract: Grace", "Extract: STOP"]


@pytest.mark.parametrize("output", ["in/out.csv", "out.jsonl"])
def test_a_folder_is_followed_as_it_changes(stand_in, output):
    Path("in/more").mkdir(parents=True)
    for name in ("b.txt", "c.md", "d.txt", ".DS_Store", "~$lock.docx"):
        Path("in", name).write_text(name)
    assert run(source="in", output=output).exit_code == 0

    Path("in/a.txt").write_text("added")
    Path("in/more/e.html").write_text("<p>nested</p>")
    Path("in/c.md").write_text("changed")
    Path("in/b.txt").unlink()
    stand_in.prompts.clear()
    assert run(source="in", output=output).exit_code == 0
    assert sorted(stand_in.prompts) == ["added", "changed", "nested"]
    assert names_in(output) == ["added", "changed", "d.txt", "nested", "b.txt"]


def test_batch_takes_a_system_message_confidence_and_a_model_with_its_validators(stand_in):
    Path("people.py").write_text(
        "import pydantic\n"
        "class Person(pydantic.BaseModel):\n"
        "    name: str\n"
        "    @pydantic.field_validator('name')\n"
        "    def check(name): assert name != 'row 1'; return name\n"
    )
    options = ["--prompt", "{text}", "--system", "Be brief.", "--confidence"]
    run(*options, "--schema", "people:Person", command="batch")
    results = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    assert [result["status"] for result in results] == ["ok", "failed", "ok"]
    assert results[0]["confidence"]["/name"] == 0.5
    assert stand_in.bodies[0]["messages"][0] == {"role": "system", "content": "Be brief."}
