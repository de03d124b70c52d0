"""Tool calls in a template's own format, which the small model copies from earlier messages."""

import json
import re

import pytest

from tests import templates
from tests.support import error_of, record, running_server

pytestmark = pytest.mark.model

PAIRS = [
    ("Rome", "Oslo"),
    ("Lima", "Cairo"),
    ("Bern", "Doha"),
    ("Kyiv", "Suva"),
    ("Paris", "Tokyo"),
]
CITY = record(city={"enum": [city for pair in PAIRS for city in pair]})
TOOLS = [{"function": {"name": name, "parameters": CITY}} for name in ("weather", "clock")]
WAYS_TO_ASK = [{}, {"tool_choice": "required"}, {"response_format": {"type": "json_object"}}]
ISSUE_START = 8  # the special token's id


def weather_call(city):
    function = {"name": "weather", "arguments": json.dumps({"city": city})}
    return {"id": "call_abc", "function": function}


def ask(server, calls_at_once, **fields):
    messages = []
    for pair in PAIRS:
        calls = [weather_call(city) for city in pair[:calls_at_once]]
        messages.append({"role": "user", "content": "Weather in {} and {}?".format(*pair)})
        messages.append({"role": "assistant", "tool_calls": calls})
    body = {"messages": messages[:-1], "tools": TOOLS, "temperature": 0, "max_tokens": 200}
    return server.post("/v1/chat/completions", json=body | fields)


def cities(reply):
    assert reply.status_code == 200, reply.text
    calls = [call["function"] for call in reply.json()["choices"][0]["message"]["tool_calls"]]
    assert {call["name"] for call in calls} == {"weather"}
    return [json.loads(call["arguments"])["city"] for call in calls]


@pytest.mark.parametrize(
    ("name", "expected"), [("ONE_BARE_CALL", ["Paris"]), ("LIST_OF_CALLS", ["Paris", "Tokyo"])]
)
def test_the_model_calls_as_the_template_writes(name, expected):
    with running_server("--chat-template", getattr(templates, name)) as server:
        for fields in WAYS_TO_ASK:
            assert cities(ask(server, len(expected), **fields)) == expected, fields


def test_arguments_in_xml_reach_the_client_as_json_whole_or_streamed():
    with running_server("--chat-template", templates.XML_CALLS) as server:
        fields = {"tool_choice": "required", "max_reasoning_tokens": 0}
        assert cities(ask(server, 2, **fields)) == ["Paris", "Tokyo"]
        stream = ask(server, 2, **fields, stream=True).text
    pieces = re.findall(r'"arguments": ?("(?:[^"\\]|\\.)*")', stream)
    assert "".join(map(json.loads, pieces)) == '{"city":"Paris"}{"city":"Tokyo"}'
    assert len(pieces) > 4


@pytest.fixture(scope="module")
def tagged():
    with running_server("--chat-template", templates.TAGGED_CALLS) as server:
        yield server


def test_a_special_token_can_begin_a_call(tagged):
    """The model was not trained to write it, so a bias does."""
    for fields in WAYS_TO_ASK:
        called = cities(ask(tagged, 2, logit_bias={ISSUE_START: 100}, **fields))
        assert len(called) == len(set(called)) > 1, fields  # only a repeat ends the turn
    declined = ask(tagged, 2, logit_bias={ISSUE_START: -100}, guided_json=CITY)
    message = declined.json()["choices"][0]["message"]
    assert "tool_calls" not in message
    assert list(json.loads(message["content"])) == ["city"]


def test_a_call_that_the_budget_leaves_out_is_never_dropped_in_silence(tagged):
    eager = {"tool_choice": "required", "logit_bias": {ISSUE_START: 100}}
    one_call = ask(tagged, 2, **eager, parallel_tool_calls=False)
    eager["max_tokens"] = one_call.json()["usage"]["completion_tokens"] + 3
    closed = ask(tagged, 2, **eager, on_length="close")
    assert len(cities(closed)) == 1
    assert closed.json()["choices"][0]["finish_reason"] == "length"
    error = error_of(ask(tagged, 2, **eager))
    assert error["param"] == "max_tokens"
    assert f"`max_tokens` is {eager['max_tokens']}, of which" in error["message"]
