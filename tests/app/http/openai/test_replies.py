"""Replies and stream events, checked against the SDK's own types, which it does not do itself."""

import json
import re

import pytest
from langchain_core.exceptions import ContextOverflowError
from langchain_openai import ChatOpenAI
from openai import types
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from tests.support import MODEL, PERSON, error_of, record

pytestmark = pytest.mark.model

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
RESPONSES = "/v1/responses"
ADA = {"role": "user", "content": "Ada Lovelace was born in 1815."}
ASKED = {CHAT: {"messages": [ADA]}, COMPLETIONS: {"prompt": "1, 2,"}, RESPONSES: {"input": [ADA]}}
REPLY_TYPES = {CHAT: ChatCompletion, COMPLETIONS: types.Completion, RESPONSES: Response}
EVENT_TYPES = {
    CHAT: TypeAdapter(ChatCompletionChunk),
    COMPLETIONS: TypeAdapter(types.Completion),
    RESPONSES: TypeAdapter(ResponseStreamEvent),
}
FAN = {"syntax": "lark", "definition": 'start: "FAN " ("ON" | "OFF")'}


def post(server, path, **fields):
    return server.post(path, json=ASKED[path] | {"temperature": 0, "max_tokens": 24} | fields)


def whole(server, path, **fields):
    reply = post(server, path, **fields)
    assert reply.status_code == 200, reply.text
    return REPLY_TYPES[path].model_validate(reply.json(), strict=True)


def raw_events(server, path, **fields):
    reply = post(server, path, stream=True, **fields)
    assert reply.status_code == 200, reply.text
    return list(map(json.loads, re.findall(r"^data: (\{.*)$", reply.text, re.MULTILINE)))


def streamed(server, path, **fields):
    events = raw_events(server, path, **fields)
    if path == COMPLETIONS:  # its type has no null, which OpenAI too sends until the end
        for choice in (choice for event in events for choice in event["choices"]):
            choice["finish_reason"] = choice["finish_reason"] or "stop"
    return [EVENT_TYPES[path].validate_python(event, strict=True) for event in events]


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS])
def test_choices_with_confidence_and_logprobs(server, path):
    schema = record(year={"type": "integer", "maximum": 9999})
    fields = {"json_schema": schema, "confidence": True, "logprobs": 1, "on_length": "close"}
    (choice,) = whole(server, path, **fields).choices
    *_, end, last = streamed(server, path, **fields, stream_options={"include_usage": True})
    assert 0 < choice.confidence["/year"] <= 1
    assert end.choices[0].confidence == pytest.approx(choice.confidence, abs=0.01)
    assert last.usage.completion_tokens


def test_a_response_with_confidence_and_logprobs(server):
    include = ["reasoning.encrypted_content", "message.output_text.logprobs"]
    fields = {"json_schema": PERSON, "confidence": True, "include": include, "top_logprobs": 2}
    response = whole(server, RESPONSES, **fields)
    assert {"/name", "/year"} <= response.confidence.keys()
    tokens = response.output[0].content[0].logprobs
    assert b"".join(bytes(token.bytes) for token in tokens).decode() == response.output_text
    assert {len(token.top_logprobs) for token in tokens} == {2}
    events = streamed(server, RESPONSES, **fields)
    deltas = [event for event in events if event.type == "response.output_text.delta"]
    assert sum(len(delta.logprobs) for delta in deltas) == len(tokens)
    assert events[-1].response.confidence.keys() == response.confidence.keys()


def test_a_response_that_is_cut_short_or_fails(server):
    *_, closed = streamed(server, RESPONSES, regex="[a-z]{9,999}x", max_tokens=9, on_length="close")
    assert closed.response.status == closed.response.output[0].status == "incomplete"
    events = streamed(server, RESPONSES, json_schema=PERSON, max_tokens=10)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    error = events[-1].response.error
    assert (error.code, error.cause) == ("invalid_prompt", "max_tokens_reached")


def test_a_chat_s_stream_that_fails(server):
    *chunks, last = raw_events(server, CHAT, json_schema=PERSON, max_tokens=10)
    assert [ChatCompletionChunk.model_validate(chunk, strict=True) for chunk in chunks]
    assert types.ErrorObject.model_validate(last["error"], strict=True).code == "max_tokens_reached"


def test_models_and_decisions(server):
    types.Model.model_validate(server.get("/v1/models").json()["data"][0], strict=True)
    questions = [
        {"type": "predicate", "instructions": "Is it a greeting?"},
        {"type": "choice", "instructions": "Which?", "choices": [{"value": "a"}, {"value": True}]},
        {"type": "score", "instructions": "How?", "levels": [{"label": "a"}, {"label": "b"}]},
    ]
    reply = server.post("/v1/decisions", json={"input": "Hello.", "questions": questions})
    assert len(types.Decision.model_validate(reply.json(), strict=True).answers) == 3


CHAT_TOOLS = [
    {"type": "function", "function": {"name": "save", "parameters": record(ok={"const": 1})}},
    {"type": "custom", "custom": {"name": "fan", "format": {"type": "grammar", "grammar": FAN}}},
]


@pytest.mark.parametrize(
    ("tool", "field", "pattern"),
    [(CHAT_TOOLS[0], "arguments", r'\{\s*"ok":\s*1\s*\}'), (CHAT_TOOLS[1], "input", "FAN O(N|FF)")],
)
def test_a_chat_s_calls_and_their_way_back(server, tool, field, pattern):
    kind = tool["type"]
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [tool]}}
    fields = {"tools": CHAT_TOOLS, "tool_choice": allowed, "parallel_tool_calls": False}
    message = whole(server, CHAT, **fields).choices[0].message.model_dump()
    (call,) = message["tool_calls"]
    assert re.fullmatch(pattern, call[kind][field])
    deltas = [chunk.choices[0].delta for chunk in streamed(server, CHAT, **fields)]
    pieces = [piece.model_dump() for delta in deltas for piece in delta.tool_calls or ()]
    assert pieces[0][kind]["name"] == tool[kind]["name"]
    assert "".join(piece[kind][field] for piece in pieces) == call[kind][field]
    history = [ADA, message, {"role": "tool", "tool_call_id": call["id"], "content": "Done."}]
    assert whole(server, CHAT, messages=history, max_tokens=2).choices[0].message.content


RESPONSE_TOOLS = [
    {
        "type": "namespace",
        "name": "crm",
        "tools": [{"type": "function", **CHAT_TOOLS[0]["function"]}],
    },
    {"type": "custom", "name": "fan", "format": {"type": "grammar", **FAN}},
]


@pytest.mark.parametrize(
    ("named", "kind", "field", "pattern"),
    [
        (
            {"type": "function", "namespace": "crm", "name": "save"},
            "function_call",
            "arguments",
            r"\{[^}]*\}",
        ),
        ({"type": "custom", "name": "fan"}, "custom_tool_call", "input", "FAN O(N|FF)"),
    ],
)
def test_a_response_s_calls_and_their_way_back(server, named, kind, field, pattern):
    *events, last = streamed(server, RESPONSES, tools=RESPONSE_TOOLS, tool_choice=named)
    (call,) = last.response.model_dump()["output"]
    assert call.items() >= (named | {"type": kind}).items()
    assert re.fullmatch(pattern, call[field])
    deltas = [event.delta for event in events if event.type == f"response.{kind}_{field}.delta"]
    (done,) = [event for event in events if event.type == f"response.{kind}_{field}.done"]
    assert "".join(deltas) == getattr(done, field) == call[field]
    history = [ADA, call, {"type": f"{kind}_output", "call_id": call["call_id"], "output": "Done."}]
    answer = whole(server, RESPONSES, input=history, max_tokens=2).model_dump()["output"]
    assert whole(server, RESPONSES, input=[*history, *answer, ADA], max_tokens=1).output_text


def test_the_assistant_s_last_message_is_continued(server):
    begun = {"role": "assistant", "content": "Monday, Tuesday,"}
    messages = [{"role": "user", "content": "List the days of the week."}, begun]
    fields = {"continue_final_message": True, "max_tokens": 1}
    (choice,) = whole(server, CHAT, messages=messages, **fields).choices
    assert choice.message.content == " Wednesday"
    assert whole(server, RESPONSES, input=messages, **fields).output_text == " Wednesday"


def test_token_ids_begin_and_end_a_completion(server, vocabulary):
    ids = {text: vocabulary.tokens.index(text.encode()) for text in "1234, "}
    prompt = [ids[character] for character in "1, 2,"]
    (choice,) = whole(server, COMPLETIONS, prompt=prompt, stop_token_ids=[ids["4"]]).choices
    assert (choice.text, choice.stop_reason) == (" 3, ", ids["4"])


def test_a_structural_tag(server):
    content = {"type": "json_schema", "json_schema": record(year={"const": 1815})}
    tag = {"type": "tag", "begin": "<born>", "content": content, "end": "</born>"}
    reply = whole(server, CHAT, response_format={"type": "structural_tag", "format": tag})
    assert re.fullmatch(r"<born>\{[^}]*1815\s*\}</born>", reply.choices[0].message.content)


def test_langchain_recognises_a_prompt_past_the_context(server):
    chat = ChatOpenAI(model=MODEL, base_url=f"{server.url}/v1", api_key="none")
    with pytest.raises(ContextOverflowError):
        chat.invoke("word " * 9000)
    error = error_of(post(server, COMPLETIONS, prompt="word " * 9000, stream=True), 400)
    assert error["code"] == "context_length_exceeded"


def test_truncation_drops_only_the_turns_that_do_not_fit(server):
    def turn(text):
        return [{"role": "user", "content": text}, {"role": "assistant", "content": "Yes."}]

    def prompt_tokens(items, **fields):
        fields |= {"instructions": "Be brief.", "max_tokens": 1}
        return whole(server, RESPONSES, input=items, **fields).usage.input_tokens

    kept = [*turn("Hello."), *turn("Still there?"), ADA]
    items = [*turn("Hi."), *turn("word " * 9000), *kept]
    assert error_of(post(server, RESPONSES, input=items), 400)["code"] == "context_length_exceeded"
    assert prompt_tokens(items, truncation="auto") == prompt_tokens(kept)
    assert prompt_tokens(kept, truncation="auto") == prompt_tokens(kept)
