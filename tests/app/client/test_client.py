"""Both clients, against a real server and with a model of their own."""

import asyncio
import dataclasses
import sqlite3
import subprocess
import sys

import psutil
import pytest
from pydantic import BaseModel, field_validator

import castwell
from tests.support import ADA, ENDLESS, MODEL, PERSON, wait_until

pytestmark = pytest.mark.model

YEARS = range(1800, 1840)


class Person(BaseModel):
    name: str
    year: int


class Nobody(Person):
    @field_validator("year")
    @classmethod
    def refuse(cls, _):
        raise ValueError("never")


def born_in(year):
    return f"name: Mira Holt, year: {year}"


@pytest.fixture(scope="module", params=["url", "model"])
def client(request):
    if request.param == "url":
        options = {"url": request.getfixturevalue("server").url}
    else:
        options = {"model": MODEL, "max_model_len": 1024, "kv_cache_mb": 128}
    with castwell.Client(**options) as opened:
        yield opened


def test_a_type_gives_an_instance_and_a_schema_gives_json(client):
    result = client.generate(ADA["prompt"], Person)
    assert result.value == Person(name="Ada Lovelace", year=1815)
    assert (result.finish_reason, result.closed) == ("stop", [])
    assert result.usage.completion_tokens > 0
    assert client.generate(ADA["prompt"], PERSON).value == {"name": "Ada Lovelace", "year": 1815}


def test_any_type_that_pydantic_knows_will_do(client):
    kind = dataclasses.make_dataclass("Birth", [("year", int)])
    messages = [{"role": "user", "content": ADA["prompt"]}]
    assert client.generate(messages, kind).value == kind(1815)


@pytest.mark.parametrize(
    "constraint",
    [
        {"regex": "1815|2024"},
        {"grammar": 'root ::= "1815" | "2024"'},
        {"choices": ["1815", "2024"]},
        {"choices": ["1815", "2024"], "score": True},
    ],
)
def test_other_constraints_give_text(client, constraint):
    result = client.generate("Ada was born in 1815. Ada was born in ", raw=True, **constraint)
    assert result.value == "1815"
    assert (result.probabilities is not None) == ("score" in constraint)


def test_map_keeps_the_order_of_a_lazy_source(client):
    rows = sqlite3.connect(":memory:").execute(f"VALUES {', '.join(map('({})'.format, YEARS))}")
    people = client.map((born_in(year) for (year,) in rows), Person)
    again = client.map((born_in(person.value.year) for person in people), Person)
    assert [result.value.year for result in again] == list(YEARS)


def test_map_delivers_what_came_before_a_failure(client):
    prompts = [born_in(1801), "word " * 9000, born_in(1802)]
    results = client.map(prompts, Person)
    assert next(results).value.year == 1801
    with pytest.raises(castwell.RequestError, match="context holds"):
        next(results)
    first, error, last = client.map(prompts, Person, return_errors=True)
    assert (first.value.year, last.value.year) == (1801, 1802)
    assert (error.code, error.param) == ("context_length_exceeded", "prompt")


def test_a_stream_joins_to_its_result(client):
    *events, result = client.stream(ADA["prompt"], Person)
    assert "".join(e.text for e in events if isinstance(e, castwell.TextEvent)) == result.text
    fields = {e.pointer: e.value for e in events if isinstance(e, castwell.FieldEvent)}
    assert fields == {"/name": result.value.name, "/year": 1815}


def test_a_line_separator_in_a_stream_stays_text(client):
    *_, result = client.stream("x", choices=["a\u2028\n\nb"])
    assert result.value == "a\u2028\n\nb"


@pytest.mark.parametrize(
    ("arguments", "kind", "param"),
    [
        ({"regex": "("}, castwell.ConstraintError, "regex"),
        ({"schema": asyncio.Lock}, castwell.ConstraintError, "schema"),
        ({"schema": Person, "max_tokens": 9}, castwell.IncompleteError, "max_tokens"),
        ({"schema": Nobody}, castwell.ValidationError, None),
        ({"schema": Person, "temprature": 1}, castwell.RequestError, "temprature"),
        ({"schema": Person, "regex": "a"}, castwell.RequestError, None),
        ({"choices": ["\ud800"]}, castwell.RequestError, None),
    ],
)
def test_errors_are_one_tree(client, arguments, kind, param):
    for ask in (client.generate, lambda *prompt, **rest: list(client.stream(*prompt, **rest))):
        with pytest.raises(castwell.CastwellError) as raised:
            ask(ADA["prompt"], **arguments)
        assert (type(raised.value), raised.value.param) == (kind, param)
        has_text = kind in (castwell.IncompleteError, castwell.ValidationError)
        assert bool(raised.value.text) == has_text


async def test_the_blocking_client_works_under_a_running_loop_as_in_a_notebook(client):
    assert client.generate(ADA["prompt"], Person).value.year == 1815


async def test_the_async_client(server):
    async with castwell.AsyncClient(server.url + "/v1/") as client:
        result = await client.generate(ADA["prompt"], Person)
        years = [each.value.year async for each in client.map(map(born_in, YEARS), Person)]
        events = [event async for event in client.stream(ADA["prompt"], Person)]
    assert result.value == events[-1].value == Person(name="Ada Lovelace", year=1815)
    assert years == list(YEARS)
    with pytest.raises(castwell.UnavailableError, match="closed"):
        await client.generate(ADA["prompt"], Person)


def test_leaving_a_stream_or_a_map_stops_the_work(server):
    endless = {name: value for name, value in ENDLESS.items() if name != "prompt"}
    with castwell.Client(server.url) as client:
        stream = client.stream(ENDLESS["prompt"], **endless)
        next(stream)
        stream.close()
        wait_until(lambda: not server.health()["running"], 10)

        def prompts():
            yield ENDLESS["prompt"]
            wait_until(lambda: server.health()["running"])
            raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            list(client.map(prompts(), **endless))
        wait_until(lambda: not server.health()["running"], 10)


def test_a_model_that_cannot_start_leaves_no_process():
    before = psutil.Process().children()
    with pytest.raises(castwell.StartError, match="cannot load /no/such/folder"):
        castwell.Client(model="/no/such/folder")
    assert psutil.Process().children() == before


def test_a_script_that_never_closes_its_client_ends_with_its_worker():
    script = (
        f"import castwell, psutil; client = castwell.Client(model={MODEL!r}, kv_cache_mb=8);"
        "print(psutil.Process().children()[0].pid)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert not psutil.pid_exists(int(result.stdout))
    assert b"Traceback" not in result.stderr
