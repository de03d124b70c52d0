"""`/tokenize` and `/detokenize`."""

import pytest

from tests.support import PERSON, error_of

pytestmark = pytest.mark.model

ASKED = {"role": "user", "content": "Hi."}
SCHEMA = {"type": "json_schema", "json_schema": {"name": "a", "schema": PERSON}}
TOOL = {"type": "function", "function": {"name": "ping"}}


def tokenize(server, **body):
    return server.post("/tokenize", json=body).raise_for_status().json()


def text_of(server, tokens):
    reply = server.post("/detokenize", json={"tokens": tokens}).raise_for_status().json()
    assert reply["prompt"] == reply["content"]
    return reply["prompt"]


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"tools": [TOOL], "tool_choice": "required", "parallel_tool_calls": False},
        {"response_format": SCHEMA, "on_length": "close", "max_tokens": 12},
        {
            "messages": [ASKED, {"role": "assistant", "content": "So, "}],
            "continue_final_message": True,
        },
    ],
    ids=["plain", "tools", "schema", "prefill"],
)
def test_a_chat_has_as_many_tokens_as_its_usage_says(server, fields):
    body = {"messages": [ASKED], "max_tokens": 3} | fields
    usage = server.post("/v1/chat/completions", json=body).raise_for_status().json()["usage"]
    counted = tokenize(server, **body)
    assert counted["count"] == len(counted["tokens"]) == usage["prompt_tokens"]


def test_the_header_of_the_answer_can_be_left_out(server):
    tokens = tokenize(server, messages=[ASKED], add_generation_prompt=False)["tokens"]
    assert text_of(server, tokens).endswith("Hi.<|im_end|>\n")


def test_a_text_comes_back_and_may_be_longer_than_the_context(server):
    text = "Café 🦜<|im_end|>" + " a" * 9000
    reply = tokenize(server, prompt=text, return_token_strs=True)
    assert reply["count"] == len(reply["token_strs"]) > reply["max_model_len"]
    assert "<|im_end|>" in reply["token_strs"]
    assert text_of(server, reply["tokens"]) == text


def test_llama_cpps_body(server):
    assert tokenize(server, content="")["tokens"] == []
    assert tokenize(server, content="<|im_end|>")["tokens"] == [2]
    assert 2 not in tokenize(server, content="<|im_end|>", parse_special=False)["tokens"]
    first, *others = tokenize(server, content="Hi🦜", with_pieces=True)["tokens"]
    assert first["piece"] == "Hi"
    assert b"".join(bytes(each["piece"]) for each in others) == "🦜".encode()


def test_refusals(server):
    for body in ({}, {"prompt": "a", "content": "a"}):
        assert "give one of" in error_of(server.post("/tokenize", json=body))["message"]
    assert error_of(server.post("/detokenize", json={"tokens": [49152]}))["param"] == "tokens"
