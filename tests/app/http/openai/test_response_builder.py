"""A reasoning model's events, which the tests' small model cannot give, against the SDK's types."""

import msgspec
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from castwell.app.core.events import Answer, ArgumentsDelta, ReasoningDelta, ToolCall
from castwell.app.http.openai.response_input import messages_of
from castwell.app.http.openai.responses import ResponsesRequest
from castwell.models.protocol import Delta, Done, Stats, Usage


def test_reasoning_text_and_a_call_validate_and_come_back_as_one_message():
    call = ToolCall("call_1", "save")
    done = Done("id", "Saving.", "stop", None, Usage(9, 0, 5), [], Stats())
    events = [ReasoningDelta("Hm."), Delta("id", "Saving."), call, ArgumentsDelta("{}")]
    builder = ResponsesRequest(input="Save it.").new_builder("model")
    adapter = TypeAdapter(ResponseStreamEvent)
    for event in [*events, Answer(done, "Hm.", 2, [call])]:
        for change, fields in builder.add(event):
            sent = {"type": f"response.{change}", "sequence_number": 0, **fields}
            last = adapter.validate_json(msgspec.json.encode(sent), strict=True)
    assert last.response.usage.output_tokens_details.reasoning_tokens == 2

    items = ResponsesRequest(input=last.response.model_dump()["output"]).input
    (message,) = messages_of(items)
    shown = message.for_template()
    assert (shown["reasoning_content"], shown["content"]) == ("Hm.", "Saving.")
    assert [each["id"] for each in shown["tool_calls"]] == ["call_1"]
