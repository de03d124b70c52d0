"""Whole jobs against a stand-in server: pipes, files that change, full disks and a busy server."""

import csv
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from email.utils import formatdate
from pathlib import Path

import pytest
from click.testing import CliRunner

from castwell.app.cli.main import main
from castwell.app.records import job, reading, snapshot
from tests.app.records.stand_in import echo, failing, table
from tests.support import wait_until

# Left half done by Castwell 0.1.0.dev0. Never write them again with newer code.
STORED_JOBS = Path(__file__).with_name("stored_jobs")


def arguments(*options, source="in.csv", output="out.jsonl"):
    files = [source, "--schema", "schema.json", "--output", output]
    return ["batch", *files, "--prompt", "Extract: {text}", *options]


def run(*options, **files):
    return CliRunner().invoke(main, arguments(*options, **files), catch_exceptions=False)


def command(**files):
    return [sys.executable, "-m", "castwell", *arguments(**files)]


def results():
    return [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]


def assert_whole(count):
    names = [result["value"]["name"] for result in results()]
    assert names == [f"Extract: row {number}" for number in range(count)]


def doing(action, at):
    """Return answers that run `action` once, when the job has got to the row numbered `at`."""

    def answer(prompt):
        if prompt == f"Extract: row {at}":
            wait_until(lambda: json.loads(Path("out.jsonl.castwell").read_text())["rows"] == at)
            return action() or echo(prompt)
        return echo(prompt)

    return answer


ROWS = [{"text": f"row {number}"} for number in range(5)]
PIPED = [table(5), "\n".join(map(json.dumps, ROWS)), json.dumps(ROWS, indent=1)]


@pytest.mark.parametrize("content", PIPED, ids=["csv", "lines", "array"])
def test_a_job_from_a_pipe_resumes(stand_in, content):
    stand_in.answer = doing(lambda: (401, "", {}), at=3)
    piped = subprocess.run(command(source="/dev/stdin"), input=content.encode(), check=False)
    assert piped.returncode == 1
    assert_whole(3)

    stand_in.answer = echo
    stand_in.prompts.clear()
    os.mkfifo("fifo")
    threading.Thread(target=Path("fifo").write_text, args=[content], daemon=True).start()
    assert run(source="fifo").exit_code == 0
    assert "Extract: row 2" not in stand_in.prompts
    assert_whole(5)


def test_an_input_rewritten_during_the_run_loses_no_row(stand_in, monkeypatch):
    def rewrite():
        Path("in.csv").write_text(table(2, "other"))

    monkeypatch.setattr(job, "_WINDOW", 4)
    Path("in.csv").write_text(table(60).replace("\n", "," + "x" * 1000 + "\n"))
    stand_in.answer = doing(rewrite, at=1)
    assert run().exit_code == 0
    assert_whole(60)


def test_an_input_rewritten_while_it_is_copied_is_refused(stand_in, monkeypatch):
    blocks = snapshot._blocks

    def interrupted_blocks(path):
        for block in blocks(path):
            path.write_text(table(1))
            yield block

    monkeypatch.setattr(snapshot, "_blocks", interrupted_blocks)
    assert "changed while it was being read" in run().stderr


def replace(path):
    shutil.copy(path, "copy")
    Path("copy").replace(path)


def edit(path):
    path.write_text(path.read_text().replace("row", "wor"))


@pytest.mark.parametrize("change", [Path.unlink, replace, edit, lambda path: os.truncate(path, 9)])
def test_an_output_changed_during_the_run_fails_the_job(stand_in, change):
    stand_in.answer = doing(lambda: change(Path("out.jsonl")), at=2)
    result = run()
    assert result.exit_code == 1
    assert "deleted, replaced or changed" in result.stderr


def test_a_job_that_wrote_too_few_results_fails(stand_in, monkeypatch):
    monkeypatch.setattr(reading.Table, "__iter__", lambda _: iter([job.Row({}, "Ada")]))
    result = run()
    assert result.exit_code == 1
    assert "1 results for 3 rows" in result.stderr


def test_a_header_alone_gives_a_header_alone(stand_in):
    Path("in.csv").write_text(table(0))
    for _ in range(2):
        assert run(output="out.csv").exit_code == 0
        written = Path("out.csv").read_text(encoding="utf-8-sig")
        assert written == '"id","text","name","year","status","note"\n'


def test_options_reach_the_reader_and_its_notice_reaches_the_user(stand_in):
    Path("in.csv").write_text("a,Émile\nb,text\nc,row 0\n", encoding="cp1252")
    result = run("--encoding", "cp1252", "--header-line", "2")
    assert "passed over 1 line above the header on line 2, beginning 'a,Émile'" in result.stderr
    assert_whole(1)


@pytest.mark.parametrize("name", ["out.avro", "out.XLS", "out.csv.gz"])
def test_an_output_format_that_is_not_written_is_refused(stand_in, name):
    result = run(output=name)
    assert result.exit_code == 2
    assert "cannot write" in result.stderr
    assert not list(Path().glob("out*"))


@pytest.mark.parametrize("name", ["out.txt", "out.tsv", "out", "out.2024"])
def test_any_other_output_is_csv(stand_in, name):
    assert run(output=name).exit_code == 0
    assert Path(name).read_text().splitlines()[1].startswith('"0","row 0","Extract: row 0"')


def test_a_stored_csv_job_resumes(stand_in):
    shutil.copytree(STORED_JOBS / "resumable/csv", ".", dirs_exist_ok=True)
    assert run(output="out.csv").exit_code == 3
    assert sorted(stand_in.prompts) == ["Extract: Grace", "Extract: STOP"]
    with Path("out.csv").open(encoding="utf-8-sig") as file:
        assert [row["id"] for row in csv.DictReader(file, delimiter=";")] == list("12345")


def test_a_stored_json_lines_job_resumes(stand_in):
    shutil.copytree(STORED_JOBS / "resumable/jsonl", ".", dirs_exist_ok=True)
    assert run("--temperature", "0.5", "--max-tokens", "64", source="in.jsonl").exit_code == 3
    assert stand_in.prompts == ["Extract: STOP"]
    assert [result["status"] for result in results()] == ["ok", "bad", "ok"]


@pytest.mark.parametrize(
    ("folder", "source", "output"),
    [("header", "in.csv", "out.jsonl"), ("array", "in.json", "out.csv")],
)
def test_a_stored_job_that_misread_its_input_does_not_resume(stand_in, folder, source, output):
    shutil.copytree(STORED_JOBS / "misread" / folder, ".", dirs_exist_ok=True)
    stored = Path(output).read_bytes()
    result = run(source=source, output=output)
    assert result.exit_code == 1
    assert "was read differently" in result.stderr
    assert Path(output).read_bytes() == stored


@pytest.mark.parametrize(
    ("most_bytes", "name"),
    [(100, "a temporary copy of in.csv"), (2000, "out.jsonl")],
)
def test_a_full_disk_gives_one_sentence_and_the_job_resumes(stand_in, most_bytes, name):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))

    Path("in.csv").write_text(table(60))
    stopped = subprocess.run(
        [sys.executable, "-B", *command()[1:]],
        preexec_fn=limit_files,
        capture_output=True,
        text=True,
        check=False,
    )
    assert stopped.returncode == 1
    [sentence] = stopped.stderr.splitlines()
    assert sentence.startswith(f"Error: cannot write {name}: File too large")
    assert run().exit_code == 0
    assert_whole(60)


def test_a_state_file_that_cannot_be_written_stops_the_job_until_it_can(stand_in):
    obstacle = Path("out.jsonl.castwell.new")
    stand_in.answer = doing(obstacle.mkdir, at=2)
    assert run().stderr.startswith("Error: cannot write out.jsonl.castwell: Is a directory")
    obstacle.rmdir()
    stand_in.answer = echo
    assert run().exit_code == 0
    assert_whole(3)


def test_ctrl_c_gives_one_sentence_and_the_job_resumes(stand_in):
    Path("in.csv").write_text(table(200))
    # A shell makes its background jobs ignore Ctrl-C, and a child would inherit that.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(command(), stderr=subprocess.PIPE, text=True)
    signal.signal(signal.SIGINT, handler)

    def interrupt():
        process.send_signal(signal.SIGINT)
        wait_until(lambda: process.poll() is not None)

    stand_in.answer = doing(interrupt, at=5)
    _, errors = process.communicate(timeout=60)
    assert errors == "Error: interrupted; run the same command again to resume\n"
    stand_in.answer = echo
    assert run().exit_code == 0
    assert_whole(200)


def test_a_busy_server_is_waited_for_however_often(stand_in):
    stand_in.answer = failing(12, 429, headers={"Retry-After": "0"})
    result = run()
    assert result.exit_code == 0
    assert result.stderr.count("the server is busy") == 1
    assert_whole(3)


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_honoured(stand_in, as_date):
    until = int(time.time()) + 3
    value = formatdate(until, usegmt=True) if as_date else "3"
    stand_in.answer = failing(1, 429, headers={"Retry-After": value})
    assert run().exit_code == 0
    assert Path("out.jsonl").stat().st_mtime > until - 0.1


@pytest.mark.parametrize("status", [408, 500, 502])
def test_passing_trouble_is_tried_again(stand_in, status):
    stand_in.answer = failing(2, status)
    assert run().exit_code == 0
    assert_whole(3)


@pytest.mark.parametrize("text", ["<html>\n<h1>Sorry</h1>", '{"error": "no"}', "[]"])
@pytest.mark.parametrize("status", [200, 400, 500])
def test_a_proxys_own_answer_stops_the_job_and_marks_no_row(stand_in, status, text):
    stand_in.answer = failing(99, status, text)
    [sentence] = run().stderr.splitlines()
    assert sentence.startswith(f"Error: the server answered {status}")
    assert not results()

    stand_in.check = lambda: (status + 1, text, {})
    assert run().stderr.startswith(f"Error: the server answered {status + 1}")


def test_a_row_too_large_for_a_proxy_fails_alone(stand_in):
    stand_in.answer = doing(lambda: (413, "<h1>Too large</h1>", {}), at=1)
    assert run().exit_code == 3
    assert [result["status"] for result in results()] == ["ok", "failed", "ok"]
    assert "413" in results()[1]["note"]
