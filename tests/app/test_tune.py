"""Tunes a toy adapter for the small model, and serves it."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from click.testing import CliRunner
from transformers import AutoTokenizer

from castwell.app.cli.main import main
from tests.support import MODEL, error_of, record, running_server

pytestmark = pytest.mark.model

# No model could guess these labels, and none is in its text.
BINS = {"kettle": "K7", "violin": "Q2"}
NAMES = "Ada Bo Cyrus Dara Emil Farah Gus Hana Ivo Jun".split()  # noqa: SIM905
SCHEMA = record(bin={"type": "string"}, who={"type": "string"}) | {"description": "File it."}
ROWS = [
    {"text": f"{name} sent a {thing}.", "value": {"bin": code, "who": name}}
    for name in NAMES
    for thing, code in BINS.items()
]
UNSEEN = "Oskar sent a violin."
RECORD = {"bin": "Q2", "who": "Oskar"}
TUNE = ["tune", "rows.jsonl", "--schema", "schema.json", "--model", MODEL, "--epochs", "12"]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """Return the folder that has the adapter `toy`, and what the command printed."""
    folder = tmp_path_factory.mktemp("tune")
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    (folder / "schema.json").write_text(json.dumps(SCHEMA))
    command = [sys.executable, "-P", "-m", "castwell", *TUNE, "--output", "toy"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return folder, result.stderr + result.stdout


@pytest.fixture(scope="module")
def server(tuned):
    folder, _ = tuned
    shutil.copytree(folder / "toy", folder / "plain", ignore=shutil.ignore_patterns("castwell.*"))
    adapters = ["--lora-modules", "toy=toy", '{"name": "plain", "path": "plain"}']
    endpoint = ["--endpoint", "file=schema.json", "--examples", "file=rows.jsonl"]
    with running_server(*adapters, *endpoint, cwd=folder) as running:
        yield running


def extract(server, **fields):
    reply = server.post("/extract", json={"text": UNSEEN, "schema": SCHEMA, **fields})
    assert reply.status_code == 200, reply.text
    return reply.json()


def test_it_reports_the_gain_and_stores_no_text(tuned):
    folder, printed = tuned
    assert "bin is not held to the text" in printed
    before, after = (
        float(each.split()[-1]) for each in printed.split("Records right")[1].split("% (")[:2]
    )
    assert (before, after) == (0, 100)
    files = {path.name for path in (folder / "toy").iterdir()}
    assert files == {"adapter_config.json", "adapter_model.safetensors", "castwell.json"}
    stored = (folder / "toy/castwell.json").read_text()
    assert not any(word in stored for word in [*NAMES, *BINS])
    assert json.loads(stored)["calibration"]


def test_serving_uses_the_tokens_that_were_trained_on(server):
    reply = extract(server, model="toy")
    assert reply["value"] == RECORD
    assert reply["sources"] == {"/who": {"start": 0, "end": 5}}
    confidence = reply["confidence"]
    assert confidence[""] == pytest.approx(confidence["/bin"] * confidence["/who"], abs=1e-5)

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    messages = [{"role": "system", "content": "File it."}, {"role": "user", "content": UNSEEN}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert reply["usage"]["prompt_tokens"] == len(prompt)
    assert reply["usage"]["completion_tokens"] == len(tokenizer.encode(json.dumps(RECORD)))


def test_every_route_takes_an_adapter(server):
    assert [each["id"] for each in server.get("/v1/models").json()["data"]] == [
        MODEL,
        "toy",
        "plain",
    ]
    assert server.ok(prompt=UNSEEN, schema=SCHEMA, model="toy")["value"] == RECORD
    chat = {
        "messages": [{"role": "user", "content": UNSEEN}],
        "guided_json": SCHEMA,
        "model": "toy",
    }
    reply = server.post("/v1/chat/completions", json=chat).json()
    assert (reply["model"], json.loads(reply["choices"][0]["message"]["content"])) == (
        "toy",
        RECORD,
    )
    error = error_of(server.generate(prompt="x", regex="a", model="other"), 404)
    assert "`toy`, `plain`" in error["message"]


def test_adapters_share_a_batch_and_no_prefix(server):
    messages = [{"role": "system", "content": "File it."}, {"role": "user", "content": UNSEEN}]

    def ask(model, salt):
        fields = {"regex": ".{1,12}", "temperature": 0, "cache_salt": salt}
        return server.ok(messages=messages, model=model, **fields)

    models = [MODEL, "plain", "toy"]
    alone = [ask(model, "alone") for model in models]
    assert [each["usage"]["cached_tokens"] for each in alone] == [0, 0, 0]
    assert alone[0]["text"] != alone[1]["text"] == alone[2]["text"] == '{"bin": "Q2"'
    with ThreadPoolExecutor(6) as pool:
        together = pool.map(ask, models * 2, ["together"] * 6)
    assert [each["text"] for each in together] == [each["text"] for each in alone] * 2


def test_examples_teach_the_base_model(server):
    assert extract(server)["value"]["bin"] != "Q2"
    assert extract(server, examples=ROWS)["value"] == RECORD
    assert server.post("/generate/json/file", json={"prompt": UNSEEN}).json()["value"] == RECORD
    body = {"text": UNSEEN, "schema": SCHEMA, "examples": [{"text": "x", "value": {"bin": 1}}]}
    assert error_of(server.post("/extract", json=body))["param"] == "examples"


def test_a_job_merges_the_adapter_and_knows_its_model(tuned, monkeypatch):
    monkeypatch.chdir(tuned[0])
    Path("new.jsonl").write_text(json.dumps({"text": UNSEEN, "value": RECORD}))
    command = ["eval", "new.jsonl", "--schema", "schema.json", "--lora", "toy", "--json"]
    assert json.loads(CliRunner().invoke(main, command).stdout)["records"]["share"] == 1
    refused = CliRunner().invoke(main, [*command, "--model", "owner/other"])
    assert f"is for {MODEL}, and not for owner/other" in refused.stderr


@pytest.mark.parametrize("stranger", ["notes.txt", "adapter_model.safetensors"])
def test_a_folder_that_is_not_its_own_is_left_alone(tuned, tmp_path, monkeypatch, stranger):
    monkeypatch.chdir(tuned[0])
    (tmp_path / stranger).write_text("mine")
    if stranger != "notes.txt":
        shutil.copy("toy/castwell.json", tmp_path)
    files = sorted(tmp_path.iterdir())
    result = CliRunner().invoke(main, [*TUNE, "--output", str(tmp_path)])
    assert "has files that tuning did not write" in result.stderr
    assert sorted(tmp_path.iterdir()) == files
