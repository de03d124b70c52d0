"""What a body asks of the core, and what is refused."""

import json
from base64 import b64encode

import pytest
from anthropic.types import MessageCountTokensParams, MessageCreateParams, beta

from castwell.app.api.parsing import parse
from castwell.app.core.errors import ServiceError
from castwell.app.core.settings import Settings
from castwell.app.http.anthropic.blocks import Base64Image
from castwell.app.http.anthropic.request import MessagesRequest
from tests.app.http.anthropic.support import WEATHER, said, text
from tests.app.http.openai.sdk_types import unclassed

HELLO = {"role": "user", "content": "Hello."}
CALL = {"type": "tool_use", "id": "1", "name": "get_weather", "input": {"city": "Oslo"}}
RESULT = {"type": "tool_result", "tool_use_id": "1"}
PICTURE = b64encode(b"a file").decode()
CACHED = {"cache_control": {"type": "ephemeral"}}


def request_of(**fields):
    body = json.dumps({"messages": [HELLO]} | fields).encode()
    return parse(body, 1, MessagesRequest)[0].to_request(Settings())


def chat_of(*messages, **fields):
    return request_of(messages=messages, **fields).prompts[0].messages


@pytest.mark.parametrize(
    "params",
    [
        MessageCreateParams,
        MessageCountTokensParams,
        beta.MessageCreateParams,
        beta.MessageCountTokensParams,
    ],
)
def test_every_field_and_block_of_the_sdk_is_classed(params):
    refused_values = {".messages.content.status=running"}  # it needs a built-in tool
    assert set(unclassed(params, MessagesRequest)) <= refused_values


def test_a_block_s_field_that_is_not_classed_is_noticed(monkeypatch):
    monkeypatch.delitem(Base64Image.foreign, "media_type")
    assert ".messages.content.source.media_type" in unclassed(MessageCreateParams, MessagesRequest)


def test_what_cannot_change_the_answer_is_ignored():
    edits = {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}
    harmless = request_of(
        messages=[said("user", text("Hello.") | CACHED | {"citations": None})],
        metadata={"user_id": "7"},
        context_management=edits,
        mcp_servers=[],
        **CACHED,
        **dict.fromkeys(["system", "tools", "tool_choice", "thinking", "output_config", "thread"]),
    )
    assert harmless == request_of()


def test_a_turn_s_results_come_before_its_words():
    thought = {"type": "thinking", "thinking": "Look it up.", "signature": "from elsewhere"}
    hidden = {"type": "redacted_thinking", "data": "abc"}
    chat = chat_of(
        HELLO,
        said("assistant", thought, hidden, text("One moment.")),
        said("assistant", CALL, CALL | {"id": "2"}),
        said("user", RESULT | {"content": [text("Sunny")]}, text("Thanks.")),
        said("user", RESULT | {"tool_use_id": "2", "content": "Timed out", "is_error": True}),
        system=[text("Be brief."), text("Be kind.")],
    )
    function = {"name": "get_weather", "arguments": {"city": "Oslo"}}
    calls = [{"type": "function", "id": number, "function": function} for number in "12"]
    assert chat == [
        {"role": "system", "content": "Be brief.\nBe kind."},
        HELLO,
        {
            "role": "assistant",
            "content": "One moment.",
            "reasoning_content": "Look it up.",
            "tool_calls": calls,
        },
        {"role": "tool", "content": "Sunny", "tool_call_id": "1"},
        {"role": "tool", "content": "The call failed.\nTimed out", "tool_call_id": "2"},
        {"role": "user", "content": "Thanks."},
    ]


def test_images_and_documents_keep_their_places():
    image = {"type": "image", "source": {"type": "base64", "data": PICTURE}}
    by_url = {"type": "image", "source": {"type": "url", "url": f"data:;base64,{PICTURE}"}}
    note = {"type": "document", "title": "Note", "source": {"type": "text", "data": "Pay 5."}}
    found = {"type": "search_result", "title": "A", "source": "B", "content": [text("C")]}
    (message,) = chat_of(said("user", image, note, found, by_url))
    assert message["content"] == "Note\nPay 5.\nA\nB\nC"
    assert message["images"] == [{"data": PICTURE, "offset": offset} for offset in (0, 17)]


def test_a_system_message_can_be_for_one_turn():
    reminder = {"role": "system", "content": "Be brief.", "clear_at": "next_user_message"}
    answer = {"role": "assistant", "content": "Hi."}
    roles = [message["role"] for message in chat_of(HELLO, reminder, answer, HELLO, reminder)]
    assert roles == ["user", "assistant", "user", "system"]


@pytest.mark.parametrize(
    ("fields", "tokens", "is_enabled"),
    [
        ({}, None, None),
        ({"thinking": {"type": "enabled", "budget_tokens": 1500}}, 1500, True),
        ({"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}}, 1024, True),
        ({"thinking": {"type": "disabled"}, "output_config": {"effort": "max"}}, 0, False),
        ({"messages": [{"role": "system", "output_config": {"effort": "low"}}, HELLO]}, 1024, True),
    ],
)
def test_thinking_becomes_a_budget(fields, tokens, is_enabled):
    request = request_of(**fields)
    assert request.max_reasoning_tokens == tokens
    assert request.prompts[0].template_options.get("enable_thinking") == is_enabled


def test_tool_choice():
    def calling(**choice):
        method = request_of(tools=[WEATHER], tool_choice=choice).method
        return method.choice, method.forced_name, method.parallel

    assert calling(type="any", disable_parallel_tool_use=True) == ("required", None, False)
    assert calling(type="tool", name="get_weather") == ("required", "get_weather", True)
    assert calling(type="none") == ("none", None, True)


def test_a_deferred_tool_is_offered_once_a_result_names_it():
    tools = [WEATHER | {"defer_loading": True, "input_examples": [{"city": "Tromsø"}]}]
    assert request_of(tools=tools).method.tools == []
    loading = RESULT | {"content": [{"type": "tool_reference", "tool_name": "get_weather"}]}
    (tool,) = request_of(tools=tools, messages=[said("user", loading)]).method.tools
    assert tool.description == 'Get the weather in a city.\nExample input: {"city": "Tromsø"}'


def with_block(**block):
    return {"messages": [said("user", text("Hello."), block)]}


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"thread": {"type": "create"}}, "thread", "nothing is stored"),
        ({"output_confg": {}}, "output_confg", "unknown field"),
        ({"output_config": {"task_budget": {"total": 9}}}, "output_config.task_budget", "only"),
        ({"system": 1}, "system", "a valid string or a valid list"),
        ({"tools": [{"type": "bash_20250124"}]}, "tools.0.type", "no tool is built in"),
        ({"tools": [{"name": "f"}]}, "tools.0.input_schema", "required"),
        (
            {"tools": [WEATHER | {"input_schema": {"type": "string"}}]},
            "tools.0.input_schema",
            '"object"',
        ),
        ({"tool_choice": {"type": "tool"}}, "tool_choice.name", "required"),
        ({"tool_choice": {"type": "required"}}, "tool_choice.type", "`auto`, `any`, `none`"),
        ({"messages": [said("system")]}, "messages", "nothing to show"),
        ({"messages": [{"role": "user", "contnet": "Hi"}]}, "messages.0", "needs `content`"),
        (with_block(**CALL), "messages.0", "needs the role `assistant`"),
        (with_block(type="txt"), "messages.0.content.1.type", "`text`, `image`"),
        (with_block(type="server_tool_use"), "messages.0.content.1.type", "runs no tools"),
        (
            with_block(type="image", source={"type": "url", "url": "cat.png"}),
            "messages.0.content.1.source.url",
            "nothing is fetched",
        ),
        (
            with_block(type="image", source={"type": "base64", "data": "?"}),
            "messages.0.content.1.source.data",
            "not base64",
        ),
        (
            with_block(type="document", source={"type": "base64", "data": PICTURE}),
            "messages.0.content.1.source.type",
            "`/extract`",
        ),
        (
            with_block(type="document", citations={"enabled": True}),
            "messages.0.content.1.citations",
            "not supported",
        ),
    ],
)
def test_a_refusal_names_one_field(fields, param, words):
    with pytest.raises(ServiceError, match=words) as caught:
        request_of(**fields)
    assert caught.value.param == param
    assert caught.value.message.startswith(f"`{param}`")
    assert caught.value.message.count("`: ") <= 1
