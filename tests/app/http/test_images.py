"""Images on the routes, through a real server with a tiny vision model."""

import json
from base64 import b64encode

import openai
import pytest
from click.testing import CliRunner

import castwell
from castwell.app.cli.main import main
from tests.app.documents.files import SCAN, pdf
from tests.models.vision.tiny import data_url, file_of, image_part, noise, save_checkpoint
from tests.support import MODEL, error_of, record, running_server

pytestmark = pytest.mark.model

PHOTO = file_of(noise(1), "JPEG")
WORD = {"type": "string", "pattern": "^[a-z]{3}$"}
SCHEMA = record(name=WORD, tags={"type": "array", "items": WORD, "minItems": 1, "maxItems": 3})
SCHEMA["properties"]["never"] = {"type": "string", "minLength": 2, "maxLength": 1}
QUESTION = {"type": "text", "text": "What is it?"}


def asking(*parts, role="user"):
    return [{"role": role, "content": list(parts)}]


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    save_checkpoint("idefics3", folder)
    with running_server("--model", folder, "--served-model-name", "tiny") as running:
        yield running


def test_every_route_shows_the_model_the_same_image(seeing):
    client = openai.OpenAI(base_url=f"{seeing.url}/v1", api_key="none")
    options = {"model": "tiny", "temperature": 0, "extra_body": {"regex": "[a-z]{24}"}}
    texts = []
    decisions = []
    choices = []
    for seed in (1, 2):
        messages = asking(image_part(noise(seed)), QUESTION)
        items = asking(
            {"type": "input_image", "image_url": data_url(file_of(noise(seed))), "detail": "auto"},
            QUESTION | {"type": "input_text"},
        )
        text = seeing.ok(messages=messages, regex="[a-z]{24}", temperature=0)["text"]
        chat = client.chat.completions.create(messages=messages, n=2, **options)
        assert [choice.message.content for choice in chat.choices] == [text, text]
        source = {"type": "base64", "data": b64encode(file_of(noise(seed))).decode()}
        blocks = {"messages": asking({"type": "image", "source": source}, QUESTION)}
        count = seeing.post("/v1/messages/count_tokens", json=blocks).json()
        assert count["input_tokens"] == chat.usage.prompt_tokens
        usage = seeing.post("/v1/messages", json=blocks | {"max_tokens": 1}).json()["usage"]
        assert usage["cache_read_input_tokens"] == chat.usage.prompt_tokens - 1
        assert client.responses.create(input=items, **options).output_text == text
        texts.append(text)
        choices.append(seeing.ok(messages=messages, choices=["a", "b"])["probabilities"])
        body = {"input": items, "questions": [{"type": "predicate", "instructions": "Red?"}]}
        decisions.append(seeing.post("/v1/decisions", json=body).json()["answers"])
    assert all(first != second for first, second in [texts, choices, decisions])
    assert seeing.health()["takes_images"]


@pytest.mark.parametrize(
    ("url", "count", "words"),
    [
        ("http://127.0.0.1/a.png", 1, "nothing is fetched"),
        ("data:image/png;base64,*", 1, "is not base64"),
        (data_url(b"text"), 1, "none of JPEG"),
        (data_url(PHOTO[:-100]), 1, "image 1 is damaged"),
        (data_url(PHOTO), 17, "the limit is 16"),
    ],
    ids=range(5),
)
def test_a_bad_image_is_told_why(seeing, url, count, words):
    parts = [{"type": "image_url", "image_url": {"url": url}}] * count
    assert words in error_of(seeing.generate(messages=asking(*parts), regex="a"))["message"]


def test_a_text_only_model_refuses_by_name(server):
    reply = server.post("/v1/chat/completions", json={"messages": asking(image_part(noise(1)))})
    assert f"`{MODEL}` takes no images" in error_of(reply)["message"]
    for file in (PHOTO, pdf(SCAN, SCAN)):
        error = error_of(server.post("/extract", json={"file": data_url(file), "schema": SCHEMA}))
        assert error["code"] == "unreadable_document"
        assert "is a scan" in error["message"]
        assert f"`{MODEL}` takes no images" in error["message"]


def test_a_photos_values_have_only_a_page(seeing):
    reply = seeing.post("/extract", json={"file": data_url(PHOTO), "schema": SCHEMA}).json()
    assert list(reply["value"]) == ["name", "tags"]
    assert reply["sources"]["/name"] == reply["sources"]["/tags/0"] == {"page": 1}
    assert 0 < reply["confidence"]["/name"] < 1
    assert reply["unsupported"] == reply["unread_pages"] == []


def test_examples_go_with_a_photo(seeing):
    examples = [{"text": "abc", "value": {"name": "abc"}}]
    body = {"file": data_url(PHOTO), "schema": record(name=WORD), "examples": examples}
    assert seeing.post("/extract", json=body).json()["sources"] == {"/name": {"page": 1}}


def test_a_pdfs_scans_are_merged_with_each_other_and_with_its_text(seeing):
    with castwell.Client(seeing.url) as client:
        scanned = client.extract(pdf([], SCAN, SCAN), SCHEMA)
        mixed = client.extract(pdf(SCAN, "abc"), record(kind={"enum": ["abc", "xyz"]}, name=WORD))
    assert scanned.sources["/name"] == castwell.Source(page=2)
    assert 1 <= len(scanned.value["tags"]) <= 3
    assert mixed.document.split() == ["abc"]
    assert mixed.unread_pages == []
    assert mixed.sources["/name"].page in (1, 2)


def test_a_folder_of_photos_becomes_records(seeing, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    for name, content in {"1.jpg": PHOTO, "2.pdf": pdf(SCAN), "3.jpg": PHOTO[:-100]}.items():
        (tmp_path / "in" / name).write_bytes(content)
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA))
    options = ["--schema", "schema.json", "--output", "out.jsonl", "--url", seeing.url]
    result = CliRunner().invoke(main, ["extract", "in", *options])
    assert result.exit_code == 3, result.output
    rows = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    assert [row["status"] for row in rows] == ["ok", "ok", "failed"]
    assert rows[1]["sources"]["/name"] == {"page": 1}
    assert "damaged" in rows[2]["note"]
