"""Confidence, scored choices, bundled grammars, reasoning, tool formats and typed endpoints."""

import ast
import csv
import json
import math
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import ADA, PERSON, error_of, record, running_server
from tests.templates import THINKING

pytestmark = pytest.mark.model

MODELS = '''
from typing import Literal
from pydantic import BaseModel, field_validator

class Shade(BaseModel):
    name: Literal["red", "blue"]

class Paint(BaseModel):
    """Name the colour."""
    shade: Shade

class Picky(BaseModel):
    coin: bool

    @field_validator("coin")
    @classmethod
    def second_try(cls, coin):
        TRIES.append(coin)
        assert len(TRIES) == 2, "not this one"
        return coin

class Message(BaseModel):
    subject: str

TRIES = []
'''


@pytest.fixture(scope="module")
def custom(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "models.py").write_text(MODELS)
    (folder / "person.json").write_text(json.dumps(PERSON))
    endpoints = [
        "paint=models:Paint",
        "picky=models:Picky",
        "person=person.json",
        "mail=models:Message",
    ]
    options = [f"--endpoint={value}" for value in endpoints]
    with running_server("--chat-template", THINKING, *options, cwd=folder) as server:
        yield server


def test_confidence_is_lower_where_the_text_does_not_say(server):
    schema = record(**PERSON["properties"], shoe_size={"type": "integer"}, fixed={"const": 7})
    confidence = server.ok(**ADA | {"schema": schema}, confidence=True)["confidence"]
    assert confidence["/fixed"] > 0.99
    assert confidence["/year"] > confidence["/shoe_size"] >= confidence[""] > 0


def test_scored_choices_have_the_probabilities_of_whole_texts(server):
    choices = [" Paris", " Paris, Texas", " Rome"]
    reply = server.ok(
        prompt="The capital of Italy is", raw=True, choices=choices, score=True, temperature=0
    )
    assert list(reply["probabilities"]) == choices
    assert math.fsum(reply["probabilities"].values()) == pytest.approx(1, abs=1e-4)
    assert reply["text"] == max(choices, key=reply["probabilities"].get) == " Rome"


def parse_select(text):
    """SQLite parses before it looks for tables."""
    assert sqlite3.complete_statement(text)
    with pytest.raises(sqlite3.OperationalError, match="no such table"):
        sqlite3.connect(":memory:").execute(text)


@pytest.mark.parametrize(
    ("name", "parse"),
    [
        ("json", json.loads),
        ("csv", lambda text: list(csv.reader(text.splitlines(keepends=True), strict=True))),
        ("arithmetic", lambda text: ast.parse(text, mode="eval")),
        ("sql-select", parse_select),
    ],
)
def test_bundled_grammars(server, name, parse):
    assert "root" in server.get("/grammars").json()[name]

    def generate(seed):
        body = {"prompt": f"Write a long {name} example.", "name": name, "seed": seed}
        body |= {"temperature": 1.5, "max_tokens": 60, "on_length": "close"}
        return server.post("/generate/grammar", json=body).json()["text"]

    for text in ThreadPoolExecutor(12).map(generate, range(12)):
        parse(text)


def test_reasoning_comes_first_and_apart(custom):
    reply = custom.ok(**ADA, max_reasoning_tokens=12)
    assert reply["reasoning"]
    assert list(reply["value"]) == ["name", "year"]
    events = custom.events(**ADA, max_reasoning_tokens=12)
    streamed = "".join(data["text"] for name, data in events if name == "reasoning")
    assert streamed == reply["reasoning"]
    assert "reasoning" not in custom.ok(**ADA, chat_template_kwargs={"enable_thinking": False})
    unthinking = [{"role": "system", "content": "/no_think"}, {"role": "user", "content": "Ada"}]
    assert "reasoning" not in custom.ok(schema=PERSON, messages=unthinking, temperature=0)
    assert custom.ok(**ADA, max_tokens=24, on_length="close")["usage"]["completion_tokens"] <= 24


def test_tools_go_through_a_template_that_knows_them(custom):
    assert custom.health()["habits"]["tool_format"]["marker"] == "<tool_call>"
    body = {
        "messages": [{"role": "user", "content": ADA["prompt"]}],
        "max_reasoning_tokens": 4,
        "temperature": 0,
        "tools": [{"function": {"name": "save", "parameters": PERSON}}],
        "tool_choice": "required",
        "parallel_tool_calls": False,
    }
    (choice,) = custom.post("/v1/chat/completions", json=body).json()["choices"]
    assert choice["message"]["reasoning"]
    (call,) = choice["message"]["tool_calls"]
    assert list(json.loads(call["function"]["arguments"])) == ["name", "year"]


def test_typed_endpoints(custom):
    def post(name):
        body = {"prompt": "Ada, 1815.", "max_reasoning_tokens": 0, "seed": 1}
        return custom.post(f"/generate/json/{name}", json=body)

    assert post("paint").json()["value"]["shade"]["name"] in ("red", "blue")
    assert list(post("person").json()["value"]) == ["name", "year"]
    assert post("picky").status_code == 200
    assert "not this one" in error_of(post("picky"))["message"]
    paint = custom.get("/openapi.json").json()["components"]["schemas"]["Paint"]
    assert paint["properties"]["shade"] == {"$ref": "#/components/schemas/Paint/$defs/Shade"}


def test_an_endpoint_s_model_may_be_named_as_one_of_the_server_s(custom):
    for _ in range(2):
        document = custom.get("/openapi.json").json()
        reply = document["paths"]["/generate/json/mail"]["post"]["responses"]["200"]
        _, typed = reply["content"]["application/json"]["schema"]["allOf"]
        assert typed["properties"]["value"] == {"$ref": "#/components/schemas/Message_"}
        assert "role" in document["components"]["schemas"]["Message"]["properties"]
        assert "subject" in document["components"]["schemas"]["Message_"]["properties"]
