import csv
import json
import subprocess
import sys

import click
import pytest

from castwell.app.records.reading import Table
from tests.support import MODEL, PERSON, record, wait_until


def command(folder, *options, output="out.jsonl", source="in.csv", schema=PERSON):
    (folder / "schema.json").write_text(json.dumps(schema))
    files = [folder / source, "--schema", folder / "schema.json", "--output", folder / output]
    arguments = [*files, "--prompt", "Extract: {text}", *options]
    return [sys.executable, "-m", "castwell", "batch", *arguments]


def run(*arguments, **options):
    return subprocess.run(
        command(*arguments, **options), capture_output=True, text=True, check=False
    )


@pytest.mark.parametrize(
    "content",
    [
        'text\n"Ada,\xa01815"\nE\u0301mile',
        'id,text\n1,"Ada, 1815"\n2,Émile\n',
        "\ufeffID;Text\r\n1;Ada, 1815\r\n2;Émile\r\n",
        "People\n\nid\t TEXT \n\n1\tAda, 1815\n\t\n2\tÉmile",
        'sep=,\nid, text\n1, "Ada, 1815",\n2, Émile ,\n',
    ],
)
def test_files_as_spreadsheets_save_them(tmp_path, content):
    (tmp_path / "in.csv").write_bytes(content.encode())
    prompts = [row.prompt for row in Table(tmp_path / "in.csv", "{{{text}}}")]
    assert prompts == ["{Ada, 1815}", "{Émile}"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"text\n\xe9", "UTF-8"),
        (b"name\nAda", "no header"),
        (b"text,Text\n", "two columns"),
        (b'text\n"a\nb', "quote"),
    ],
)
def test_an_unreadable_file_is_refused_before_any_work(tmp_path, content, words):
    (tmp_path / "in.csv").write_bytes(content)
    with pytest.raises(click.ClickException, match=words):
        Table(tmp_path / "in.csv", "{text}")


@pytest.mark.model
def test_a_killed_job_resumes_with_no_row_lost_or_doubled(server, tmp_path):
    (tmp_path / "in.csv").write_text(
        "id,text\n" + "".join(f"{n},Ada was born in {1800 + n}.\n" for n in range(100))
    )
    output, job = tmp_path / "out.jsonl", subprocess.Popen(command(tmp_path, "--url", server.url))
    wait_until(lambda: output.exists() and output.stat().st_size)
    job.kill()
    job.wait()
    with output.open("a") as file:
        file.write('{"half a li')
    assert run(tmp_path, "--url", server.url).returncode == 0
    lines = list(map(json.loads, output.read_text().splitlines()))
    assert [line["input"]["id"] for line in lines] == list(map(str, range(100)))
    assert all(list(line["value"]) == ["name", "year"] for line in lines)

    output.write_text(edited := output.read_text().replace("Ada", "Eva"))
    assert "not this job's own" in run(tmp_path, "--url", server.url).stderr
    assert output.read_text() == edited


@pytest.mark.model
def test_bad_rows_are_marked_and_text_is_never_a_formula(tmp_path):
    rows = ['{"text": "a"}', "{oops", '{"text": ""}', json.dumps({"text": "word " * 9000})]
    (tmp_path / "in.jsonl").write_text("\n".join(rows))
    schema = record(text={"const": "=1+1"}, n={"const": -2})
    job = run(tmp_path, "--model", MODEL, source="in.jsonl", output="out.csv", schema=schema)
    assert job.returncode == 3
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        results = list(csv.DictReader(file))
    assert [result["status"] for result in results] == ["ok", "bad", "bad", "failed"]
    assert (results[0]["text"], results[0]["result_text"], results[0]["n"]) == ("a", "'=1+1", "-2")


@pytest.mark.model
def test_the_input_is_never_the_output(server, tmp_path):
    (tmp_path / "in.csv").write_text("text\na\n")
    assert "not this job's own" in run(tmp_path, "--url", server.url, output="in.csv").stderr
    assert (tmp_path / "in.csv").read_text() == "text\na\n"
