import json
import re

from anthropic.types import Message, RawMessageStreamEvent
from anthropic.types.beta import BetaMessage, BetaRawMessageStreamEvent
from pydantic import TypeAdapter

from tests.support import record

WEATHER = {
    "name": "get_weather",
    "description": "Get the weather in a city.",
    "input_schema": record(city={"type": "string"}),
}
_EVENT_TYPES = [TypeAdapter(RawMessageStreamEvent), TypeAdapter(BetaRawMessageStreamEvent)]


def said(role, *blocks):
    return {"role": role, "content": list(blocks)}


def text(words):
    return {"type": "text", "text": words}


def valid_message(reply):
    """The SDK builds its objects without validating them."""
    assert reply.status_code == 200, reply.text
    BetaMessage.model_validate_json(reply.content, strict=True)
    return Message.model_validate_json(reply.content, strict=True)


def valid_events(reply):
    assert reply.status_code == 200, reply.text
    events = []
    for name, data in re.findall(r"event: (.*)\ndata: (.*)\n\n", reply.text):
        for event_type in _EVENT_TYPES:
            assert event_type.validate_json(data, strict=True).type == name
        events.append(json.loads(data))
    return events
