"""Dates and amounts that the model copies, on each route."""

import json

import pytest

from tests.support import error_of, record

pytestmark = pytest.mark.model

DATE = {"type": "string", "format": "date"}
SCHEMA = record(date=DATE, total={"type": "number"})
INVOICES = [("2 May 2021", "3,10"), ("9 June 2020", "8,45"), ("14 March 2024", "7,25")]
# The earlier lines make even the small model copy.
PROMPT = "".join(
    f'Invoice of {day}, {total} €\n{{"date": "{day}", "total": {total}}}\n'
    for day, total in INVOICES
).rpartition("{")[0]
COPYING = {"prompt": PROMPT, "raw": True, "temperature": 0, "max_tokens": 48, "schema": SCHEMA}
RECORD = {"date": "2024-03-14", "total": 7.25}


def test_a_copied_value_is_converted_in_the_reply_and_in_a_stream(server):
    reply = server.ok(**COPYING, confidence=True)
    assert (reply["value"], reply["ambiguous"]) == (RECORD, [])
    assert reply["confidence"]["/date"] > 0.5
    events = server.events(**COPYING)
    assert "".join(data["text"] for name, data in events if name == "token") == reply["text"]
    fields = {data["pointer"][1:]: data["value"] for name, data in events if name == "field"}
    assert fields == RECORD
    unconverted = server.ok(**COPYING, convert_values=False, on_length="close")
    assert unconverted["value"] != RECORD


def test_a_locale_decides_what_is_otherwise_marked(server):
    body = {"prompt": "Extract the date.\n\nDate: 03/04/2024", "schema": record(date=DATE)}
    body["temperature"] = 0
    assert server.ok(**body)["ambiguous"] == ["/date"]
    for locale, day in [("en-GB", "2024-04-03"), ("en_us", "2024-03-04")]:
        reply = server.ok(**body, locale=locale)
        assert (reply["value"], reply["ambiguous"]) == ({"date": day}, [])
    assert error_of(server.generate(**body, locale="xx-YY"))["param"] == "locale"


def test_a_tools_arguments_are_converted_and_marked(server):
    body = {
        "messages": [{"role": "user", "content": "Book a table on 03/04/2024."}],
        "tools": [{"function": {"name": "book", "parameters": record(date=DATE)}}],
        "tool_choice": {"function": {"name": "book"}},
        "temperature": 0,
    }
    (choice,) = server.post("/v1/chat/completions", json=body).json()["choices"]
    assert choice["ambiguous"] == ["/0/date"]
    reply = server.post("/v1/chat/completions", json=body | {"locale": "fr"})
    (call,) = reply.json()["choices"][0]["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"date": "2024-04-03"}
