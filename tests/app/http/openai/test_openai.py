"""The `/v1` routes, through OpenAI's own client."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path
from typing import Literal

import instructor
import openai
import pytest
from langchain_openai import ChatOpenAI
from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.support import MODEL, record, running_server

pytestmark = pytest.mark.model

ASK = {
    "model": MODEL,
    "messages": [{"role": "user", "content": "Ada Lovelace was born in 1815."}],
    "temperature": 0,
}


class Person(BaseModel):
    name: str
    year: int


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client:
        yield client


def test_parse(client):
    assert [model.id for model in client.models.list()] == [MODEL]
    completion = client.chat.completions.parse(**ASK, response_format=Person)
    assert completion.choices[0].message.parsed == Person(name="Ada Lovelace", year=1815)


def test_a_stream_of_free_text_joins_to_the_same_answer(client):
    whole = client.chat.completions.create(**ASK, max_completion_tokens=12)
    *chunks, last = client.chat.completions.create(
        **ASK, max_tokens=12, stream=True, stream_options={"include_usage": True}
    )
    streamed = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert streamed == whole.choices[0].message.content
    assert chunks[-1].choices[0].finish_reason == whole.choices[0].finish_reason
    assert last.usage.completion_tokens == whole.usage.completion_tokens


def test_structured_outputs(client):
    fields = {"structured_outputs": {"regex": r"Born in \d{4}"}}
    completion = client.chat.completions.create(**ASK, extra_body=fields)
    assert completion.choices[0].message.content == "Born in 1815"


def test_an_unknown_model_is_a_404_that_names_the_served_one(client):
    with pytest.raises(openai.NotFoundError, match=MODEL):
        client.chat.completions.create(**ASK | {"model": "gpt"})


def tool(name, schema):
    return {"type": "function", "function": {"name": name, "parameters": schema}}


class Trip(BaseModel):
    traveller: Person
    by: Literal["air", "sea"]


SCHEMAS = {"save_person": Person, "book_trip": Trip}
TOOLS = [tool(name, model.model_json_schema()) for name, model in SCHEMAS.items()]
CALLING = {**ASK, "tools": TOOLS, "max_tokens": 300, "extra_body": {"on_length": "close"}}


@pytest.mark.parametrize(
    "fields",
    [
        {"guided_regex": "yes"},
        {"regex": "yes"},
        {"guided_choice": ["yes"]},
        {"ebnf": 'root ::= "yes"'},
        {"guided_grammar": 'start: "yes"'},
        {"guided_json": {"const": "yes"}},
    ],
)
def test_the_peers_spellings(client, fields):
    chat = client.chat.completions.create(**ASK, extra_body=fields)
    assert chat.choices[0].message.content.strip('"') == "yes"
    completion = client.completions.create(model=MODEL, prompt="x", extra_body=fields)
    assert completion.choices[0].text.strip('"') == "yes"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"audio": {}}, "audio"),
        ({"regex": "a", "guided_regex": "a"}, "not both"),
        ({"chat_template_kwargs": {"chat_template": "{{ 1 }}"}}, "not a template variable"),
        ({"tools": TOOLS, "tool_choice": tool("other", {})}, "not in `tools`"),
        ({"tools": [tool("a", {"properties": {"b": {"type": "float"}}})]}, "#/properties/b/type"),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": None}}},
            "object or a boolean",
        ),
    ],
)
def test_what_is_not_supported_is_refused_by_name(client, fields, words):
    with pytest.raises(openai.UnprocessableEntityError, match=words):
        client.chat.completions.create(**ASK, extra_body=fields)


def test_n_stop_and_logprobs(client):
    counting = {
        "model": MODEL,
        "prompt": "1, 2, 3, 4,",
        "temperature": 0,
        "stop": ["7, 8", "zzz"],
        "logprobs": 2,
    }
    (choice,) = client.completions.create(**counting).choices
    assert (choice.text, choice.finish_reason) == (" 5, 6, ", "stop")
    assert choice.logprobs.token_logprobs[1] == max(choice.logprobs.top_logprobs[1].values()) > -1
    chunks = client.completions.create(**counting, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == choice.text

    sampled = ASK | {"temperature": 1.5, "seed": 1, "n": 3, "max_tokens": 8, "logprobs": True}
    whole = client.chat.completions.create(**sampled)
    streamed = [""] * 3
    for chunk in client.chat.completions.create(**sampled, stream=True):
        streamed[chunk.choices[0].index] += chunk.choices[0].delta.content or ""
    assert streamed == [choice.message.content for choice in whole.choices]
    assert len(set(streamed)) == 3
    tokens = whole.choices[0].logprobs.content
    assert b"".join(bytes(token.bytes) for token in tokens).decode() == streamed[0]


def test_a_stop_string_never_breaks_a_document(client):
    completion = client.chat.completions.parse(**ASK, response_format=Person, stop=[",", "}"])
    assert completion.choices[0].message.parsed.year


@pytest.mark.parametrize(
    "choice", ["required", {"type": "function", "function": {"name": "book_trip"}}]
)
def test_tool_calls_streamed_or_not(client, choice):
    message = client.chat.completions.create(**CALLING, tool_choice=choice).choices[0].message
    calls = [(call.function.name, call.function.arguments) for call in message.tool_calls]
    assert all(SCHEMAS[name].model_validate_json(arguments) for name, arguments in calls)
    assert choice == "required" or [name for name, _ in calls] == ["book_trip"]
    streamed = {}
    for chunk in client.chat.completions.create(**CALLING, tool_choice=choice, stream=True):
        for call in chunk.choices[0].delta.tool_calls or ():
            name, arguments = streamed.get(call.index, (call.function.name, ""))
            streamed[call.index] = name, arguments + call.function.arguments
    assert list(streamed.values()) == calls
    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "Done."}
    history = [*ASK["messages"], message, result]
    answer = client.chat.completions.create(**CALLING | {"messages": history}, tool_choice="none")
    assert answer.choices[0].message.content


def test_with_auto_the_model_decides_and_may_call_several(client):
    def called(city):
        function = {"name": "weather", "arguments": json.dumps({"city": city})}
        return {"id": city, "type": "function", "function": function}

    history = []
    for pair in [("Rome", "Oslo"), ("Lima", "Cairo"), ("Bern", "Doha")]:
        history.append({"role": "user", "content": "Weather in {} and {}?".format(*pair)})
        history.append({"role": "assistant", "tool_calls": list(map(called, pair))})
    history.append({"role": "user", "content": "Weather in Paris and Tokyo?"})
    tools = [tool("weather", record(city={"type": "string"}))]
    asked = ASK | {"messages": history, "max_tokens": 120, "tools": tools}
    choice = client.chat.completions.create(**asked).choices[0]
    assert choice.finish_reason == "tool_calls"
    cities = [json.loads(call.function.arguments)["city"] for call in choice.message.tool_calls]
    assert cities == ["Paris", "Tokyo"]
    serial = client.chat.completions.create(**asked, parallel_tool_calls=False)
    assert len(serial.choices[0].message.tool_calls) == 1


def test_responses(client):
    asked = {"model": MODEL, "input": "Ada Lovelace was born in 1815.", "temperature": 0}
    assert client.responses.parse(**asked, text_format=Person).output_parsed.year == 1815
    with client.responses.stream(**asked, text_format=Person) as stream:
        deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
        text = "".join(deltas)
        assert stream.get_final_response().output_parsed == Person.model_validate_json(text)
    asked |= {"tools": [{"type": "function", **TOOLS[0]["function"]}], "parallel_tool_calls": False}
    with client.responses.stream(**asked, tool_choice="required") as stream:
        (call,) = stream.get_final_response().output
    assert Person.model_validate_json(call.arguments)
    history = [call, {"type": "function_call_output", "call_id": call.call_id, "output": "Saved."}]
    response = client.responses.create(**asked | {"input": history}, max_output_tokens=5)
    assert response.usage.output_tokens <= 5


@pytest.mark.parametrize("mode", [instructor.Mode.TOOLS, instructor.Mode.JSON_SCHEMA])
def test_instructor(client, mode):
    person = instructor.from_openai(client, mode=mode).create(**ASK, response_model=Person)
    assert isinstance(person, Person)


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_langchain(server, method):
    chat = ChatOpenAI(model=MODEL, base_url=f"{server.url}/v1", api_key="none", temperature=0)
    person = chat.with_structured_output(Person, method=method).invoke("Ada was born in 1815.")
    assert isinstance(person, Person)


@pytest.mark.parametrize("kind", [OpenAIChatModel, OpenAIResponsesModel])
def test_pydantic_ai(server, kind):
    model = kind(MODEL, provider=OpenAIProvider(base_url=f"{server.url}/v1", api_key="none"))
    agent = Agent(model, output_type=Person, model_settings={"temperature": 0})
    assert isinstance(asyncio.run(agent.run("Ada was born in 1815.")).output, Person)


@pytest.fixture
def brief_server():
    """A fuzzed request has no seed or `max_tokens`, so only a short context bounds its answer."""
    with running_server("--max-model-len", 256) as server:
        yield server


def test_schemathesis_finds_no_fault(brief_server, tmp_path):
    checks = "not_a_server_error,response_schema_conformance,content_type_conformance"
    program = Path(sys.prefix, "schemathesis/bin/schemathesis")
    command = [program, "run", f"{brief_server.url}/openapi.json", "--checks", checks]
    command += ["--max-examples", "12", "--seed", "1"]
    command += ["--phases", "fuzzing", "--suppress-health-check", "all"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout[-3000:]
