"""What the small model cannot show, through the SDK and the routes, with a worker that we play."""

import asyncio

import anthropic
import httpx2
import pytest
from anthropic.types import ErrorResponse

from castwell.app.core.settings import Settings
from castwell.app.http.application import Application
from castwell.models.chat.families import HERMES_CALLS
from castwell.models.chat.format import ChatFormat
from castwell.models.protocol import Delta, Done, Failed, ReasoningFound, Stats, Usage
from tests.app.core.conftest import worker  # noqa: F401
from tests.app.http.anthropic.support import valid_events

HELLO = {"role": "user", "content": "Hello."}
ASK = {"model": "played", "max_tokens": 50, "messages": [HELLO]}


@pytest.fixture
async def played(worker):  # noqa: F811
    """Return the worker, with an HTTP client of the routes and the SDK's."""
    worker.chat_format = ChatFormat(HERMES_CALLS, may_reason=True)
    application = Application(Settings(served_model_name="played", api_keys=("one", "two")))
    transport = httpx2.ASGITransport(application.asgi())
    url = "http://127.0.0.1"
    async with application.running(), httpx2.AsyncClient(transport=transport, base_url=url) as http:
        worker.http = http
        worker.sdk = anthropic.AsyncAnthropic(
            api_key="two", base_url=url, http_client=http, max_retries=0
        )
        yield worker


async def think_and_answer(played):
    """Return the prompt."""
    request_id, finding = await played.next_request()
    played.send(ReasoningFound(request_id, "<think>\n", room=89))
    for pieces in (["A gree", "ting."], ["Hi", "."]):
        request_id, request = await played.next_request()
        if request.report.stream:
            played.send(*(Delta(request_id, piece) for piece in pieces))
        played.send(Done(request_id, "".join(pieces), "stop", None, Usage(10, 4, 2), [], Stats()))
    return finding.prompt


async def answered(played, asking):
    reply, _ = await asyncio.gather(asking, think_and_answer(played))
    return reply


@pytest.mark.parametrize(("display", "shown"), [("summarized", "A greeting."), ("omitted", "")])
async def test_a_thought_comes_back_with_the_history_shown_or_not(played, display, shown):
    ask = ASK | {"thinking": {"type": "adaptive", "display": display}}

    async def streamed():
        async with played.sdk.messages.stream(**ask) as stream:
            return await stream.get_final_message()

    for asking in (played.sdk.messages.create(**ask), streamed()):
        message = await answered(played, asking)
        assert [message.content[0].thinking, message.content[1].text] == [shown, "Hi."]
        usage = message.usage
        assert (usage.input_tokens, usage.cache_read_input_tokens) == (6, 4)
        assert (usage.output_tokens, usage.output_tokens_details.thinking_tokens) == (4, 2)

        history = [HELLO, {"role": "assistant", "content": message.content}, HELLO]
        again = played.sdk.messages.create(**ask | {"messages": history})
        _, prompt = await asyncio.gather(again, think_and_answer(played))
        assert prompt.messages[1]["reasoning_content"] == "A greeting."

    raw = played.http.post(
        "/v1/messages", json=ask | {"stream": True}, headers={"x-api-key": "one"}
    )
    events = valid_events(await answered(played, raw))
    assert [event["index"] for event in events if event["type"] == "content_block_stop"] == [0, 1]


async def test_a_failure_in_a_stream_is_an_error_event(played):
    async def fail_midway():
        request_id, _ = await played.next_request()
        played.send(ReasoningFound(request_id, None))
        request_id, _ = await played.next_request()
        played.send(Delta(request_id, "Hi"), Failed(request_id, "internal_error", "it broke"))

    stream, _ = await asyncio.gather(played.sdk.messages.create(**ASK, stream=True), fail_midway())
    assert (await anext(stream)).type == "message_start"
    with pytest.raises(anthropic.APIStatusError, match="it broke") as caught:
        _ = [event async for event in stream]
    assert ErrorResponse.model_validate(caught.value.body).error.type == "api_error"


async def test_either_header_holds_a_key_and_names_its_tenant(played, caplog):
    caplog.set_level("INFO", "castwell")

    async def tenant(**headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        reply = await played.http.get("/v1/models", headers=headers)
        return caplog.records[-1].fields["key"] if reply.is_success else reply.status_code

    assert await tenant(x_api_key="one") == 0
    assert await tenant(x_api_key="two") == await tenant(authorization="Bearer two") == 1
    assert await tenant(x_api_key="two", authorization="Bearer a-gateway's") == 1
    assert await tenant(x_api_key="tw") == await tenant(x_api_key="") == await tenant() == 401

    stranger = played.sdk.with_options(api_key="a-wrong-key")
    for asking in (stranger.messages.create(**ASK), stranger.models.list()):
        with pytest.raises(anthropic.AuthenticationError) as caught:
            await asking
        body = ErrorResponse.model_validate(caught.value.body)
        assert body.error.type == "authentication_error"
        assert body.request_id == caught.value.request_id
        assert "a-wrong-key" not in f"{body}{[vars(record) for record in caplog.records]}"
