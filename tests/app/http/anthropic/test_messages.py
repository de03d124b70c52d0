"""Anthropic's routes on a real server, through its own client."""

import anthropic
import pytest
from anthropic.types import ErrorResponse, ModelInfo
from pydantic import BaseModel

from tests.app.http.anthropic.support import WEATHER, said, text, valid_events, valid_message
from tests.support import MODEL

pytestmark = pytest.mark.model

ADA = said("user", text("Ada Lovelace was born in 1815."))
OSLO = said("user", text("What is the weather in Oslo?"))
ASK = {"model": MODEL, "max_tokens": 40, "extra_body": {"temperature": 0}}


class Person(BaseModel):
    name: str
    year: int


@pytest.fixture
def client(server):
    with anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0) as client:
        yield client


def streamed(client, **fields):
    with client.messages.stream(**fields) as stream:
        return stream.get_final_message()


def test_a_typed_answer(client):
    ask = ASK | {"messages": [ADA], "output_format": Person}
    ada = Person(name="Ada Lovelace", year=1815)
    assert client.messages.parse(**ask).parsed_output == ada
    assert streamed(client, **ask).parsed_output == ada


def test_a_tool_loop(client):
    ask = ASK | {"tools": [WEATHER], "messages": [OSLO]}
    whole = client.messages.create(**ask, tool_choice={"type": "any"})
    for message in (whole, streamed(client, **ask, tool_choice={"type": "any"})):
        (call,) = message.content
        assert (message.stop_reason, call.input) == ("tool_use", {"city": "Oslo"})
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "Sunny, 21 degrees"}
    ask["messages"] = [OSLO, said("assistant", call), said("user", result)]
    answer = client.messages.create(**ask)
    assert answer.stop_reason == "end_turn"
    assert "21" in answer.content[0].text

    usage = answer.usage
    assert usage.cache_read_input_tokens > usage.input_tokens > 0
    count = client.messages.count_tokens(model=MODEL, tools=[WEATHER], messages=ask["messages"])
    assert count.input_tokens == usage.cache_read_input_tokens + usage.input_tokens


def test_the_tool_runner_goes_on_without_a_thread(client):
    cities = []

    @anthropic.beta_tool
    def get_weather(city: str) -> str:
        """Get the weather in a city."""
        cities.append(city)
        return "Sunny, 21 degrees"

    ask = ASK | {"messages": [OSLO], "tools": [get_weather], "tool_choice": {"type": "any"}}
    assert len(list(client.beta.messages.tool_runner(**ask, max_iterations=2))) == 2
    assert cities[0] == "Oslo"


def test_a_prefill_goes_on_to_a_stop_sequence(client):
    messages = [said("user", text("Count to ten.")), said("assistant", text("1, 2, 3, 4,"))]
    ask = ASK | {"messages": messages, "stop_sequences": ["never", "7"]}
    for message in (client.messages.create(**ask), streamed(client, **ask)):
        assert message.content[0].text == " 5, 6, "
        assert (message.stop_reason, message.stop_sequence) == ("stop_sequence", "7")


@pytest.mark.parametrize(
    ("fields", "stop_reason", "block_type"),
    [
        ({"max_tokens": 2}, "max_tokens", "text"),
        ({"tools": [WEATHER], "tool_choice": {"type": "any"}}, "tool_use", "tool_use"),
    ],
)
def test_replies_and_events_have_the_sdk_s_types(server, fields, stop_reason, block_type):
    body = {"messages": [OSLO], "temperature": 0} | fields
    message = valid_message(server.post("/v1/messages", json=body))
    assert (message.stop_reason, message.content[0].type) == (stop_reason, block_type)
    events = valid_events(server.post("/v1/messages", json=body | {"stream": True}))
    assert [event["type"] for event in events if event["type"] != "content_block_delta"] == [
        "message_start",
        "content_block_start",
        "content_block_stop",
        "message_delta",
        "message_stop",
    ]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"model": "claude"}, 404, MODEL),
        ({"system": "word " * 9000}, 400, "prompt is too long"),
        ({"tool_choice": {"type": "tool", "name": "other"}}, 400, "`other`"),
        ({"output_config": {"format": {"type": "json_schema", "schema": None}}}, 400, "an object"),
    ],
)
def test_errors_have_anthropic_s_statuses_and_body(client, fields, status, words, stream):
    with pytest.raises(anthropic.APIStatusError, match=words) as caught:
        client.messages.create(**ASK | {"messages": [ADA]} | fields, stream=stream)
    assert caught.value.status_code == status
    assert ErrorResponse.model_validate(caught.value.body).request_id == caught.value.request_id


def test_the_models_are_listed(client):
    (model,) = client.models.list()
    assert ModelInfo.model_validate(model.to_dict()).id == MODEL
    assert model.max_input_tokens == 8192
