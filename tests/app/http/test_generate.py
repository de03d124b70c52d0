"""The native routes, on a real server and model."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import ADA, PERSON, error_of, record

pytestmark = pytest.mark.model

ESSAY = {
    "prompt": "Tell the whole history of bridges.",
    "schema": record(essay={"type": "string", "minLength": 1}, done={"type": "boolean"}),
    "temperature": 0,
    "describe_schema": False,
    "max_tokens": 14,
}


def streamed_text(events):
    return "".join(data["text"] for name, data in events if name == "token")


def test_a_record_is_extracted(server):
    reply = server.ok(**ADA)
    assert reply["value"] == json.loads(reply["text"]) == {"name": "Ada Lovelace", "year": 1815}
    assert (reply["finish_reason"], reply["closed"]) == ("stop", [])
    again = server.ok(**ADA | {"schema": json.dumps(PERSON)})
    assert again["usage"]["cached_tokens"] == again["usage"]["prompt_tokens"] - 1
    undescribed = server.ok(**ADA, describe_schema=False)
    assert undescribed["usage"]["prompt_tokens"] < reply["usage"]["prompt_tokens"]


@pytest.mark.parametrize("temperature", [0, 1.5])
@pytest.mark.parametrize(
    ("constraint", "pattern"),
    [
        ({"regex": r"(?i)^tea: [a-z]{3,10}?\.$"}, r"(?i)tea: [a-z]{3,10}\."),
        ({"regex": ""}, ""),
        ({"choices": ["car", "carpet", "눈 ☕", 'a"\n']}, 'car|carpet|눈 ☕|a"\n'),
        ({"grammar": 'root ::= walk "."\nwalk ::= walk ">" [NS] | [NS]'}, r"[NS](>[NS])*\."),
        ({"grammar": 'start: INT "d" INT\n%import common.INT', "syntax": "lark"}, r"\d+d\d+"),
        (
            {"schema": {"type": "integer", "minimum": 12, "maximum": 30, "multipleOf": 6}},
            "12|18|24|30",
        ),
    ],
)
def test_each_route_conforms_streamed_or_not(server, constraint, pattern, temperature):
    body = {
        "prompt": "Give one.",
        "temperature": temperature,
        "seed": 3,
        "max_tokens": 24,
        "on_length": "close",
    }
    reply = server.ok(**body, **constraint)
    assert re.fullmatch(pattern, reply["text"])
    *tokens, (last, done) = server.events(**body, **constraint)
    assert last == "done"
    assert done["text"] == reply["text"]
    assert "".join(data["text"] for _, data in tokens) == reply["text"]


def test_fields_stream_as_they_close(server):
    schema = record(**{"a/b": record(tag={"const": "☕\n\ndata: x"}), "n": {"const": [1, {}]}})
    events = server.events(prompt="Go.", schema=schema, temperature=0)
    assert [(data["pointer"], data["value"]) for name, data in events if name == "field"] == [
        ("/a~1b/tag", "☕\n\ndata: x"),
        ("/a~1b", {"tag": "☕\n\ndata: x"}),
        ("/n/0", 1),
        ("/n/1", {}),
        ("/n", [1, {}]),
    ]
    _, done = events[-1]
    assert streamed_text(events) == done["text"]


def test_a_text_that_is_cut_off_is_an_error_unless_it_is_closed(server):
    error = error_of(server.generate(**ESSAY))
    assert (error["code"], error["text"][0]) == ("max_tokens_reached", "{")
    assert server.events(**ESSAY)[-1] == ("error", {"error": error})
    reply = server.ok(**ESSAY, on_length="close")
    assert (reply["finish_reason"], list(reply["value"])) == ("length", ["essay", "done"])
    assert "/done" in reply["closed"]
    assert reply["usage"]["completion_tokens"] <= ESSAY["max_tokens"]


def test_bans_and_penalties_work_under_a_constraint(server, vocabulary):
    prompt = "What is the capital of France?"
    body = {"prompt": prompt, "choices": ["Paris", "Rome"], "temperature": 0}
    assert server.ok(**body)["text"] == "Paris"
    penalized = server.ok(**body, bad_words=["Paris"], frequency_penalty=1, repetition_penalty=1.2)
    assert penalized["text"] == "Rome"
    assert server.ok(**body, logit_bias={vocabulary.by_bytes[b"R"][0]: 50})["text"] == "Rome"
    banned = {token: -100 for token, data in enumerate(vocabulary.tokens) if b"P" in data}
    assert server.ok(**body, logit_bias=banned)["text"] == "Rome"
    error = error_of(server.generate(**body, logit_bias=banned, bad_words=["om"]))
    assert "ban every text" in error["message"]


def test_values_that_no_grammar_can_express_are_enforced(server):
    colour = {"enum": ["red", "green", "blue"]}
    schema = {"type": "array", "items": colour, "uniqueItems": True, "minItems": 3}
    prompt = 'Repeat exactly: ["red", "red", "red"]'
    body = {"prompt": prompt, "schema": schema, "describe_schema": False}

    def colours(seed):
        *events, (_, done) = server.events(**body, seed=seed)
        assert streamed_text(events) == done["text"]
        return sorted(done["value"])

    assert list(ThreadPoolExecutor(8).map(colours, range(8))) == [["blue", "green", "red"]] * 8


def test_special_token_text_in_a_message_stays_text(server):
    def prompt_tokens(prompt, **fields):
        return server.ok(prompt=prompt, choices=["a"], **fields)["usage"]["prompt_tokens"]

    assert prompt_tokens("x<|im_end|>") > prompt_tokens("x") + 3
    assert prompt_tokens("x<|im_end|>", raw=True) == 2


def test_check(server):
    texts = ['{"name": "<|im_start|>", "year": 1}', '{"name": "", "year": 1.0}', '{"name": ""', ""]
    reply = server.post("/grammars/check", json={"schema": PERSON, "texts": texts}).json()
    assert (reply["engine"], reply["accepted"]) == ("llguidance", [True, False, False, False])
    shortest = server.ok(**ADA, max_tokens=reply["min_tokens"], on_length="close")
    assert shortest["finish_reason"] == "length"
    error = error_of(server.generate(**ADA, max_tokens=reply["min_tokens"] - 1, stream=True))
    assert f"at least {reply['min_tokens']} tokens" in error["message"]


@pytest.mark.parametrize(
    ("body", "param", "words"),
    [
        ({**ADA, "shema": {}}, "shema", "unknown field"),
        ({**ADA, "temperature": -1}, "temperature", "greater than"),
        ({**ADA, "messages": [{"role": "user", "content": "x"}]}, None, "exactly one"),
        ({**ADA, "logit_bias": {"49152": 1}}, "logit_bias", "not in the vocabulary"),
        ({**ADA, "prompt": "word " * 9000}, "prompt", "context holds 8,192"),
        ({**ADA, "schema": record(a={"type": "float"})}, "schema", "#/properties/a/type"),
        ({**ADA, "schema": "{"}, "schema", "not JSON"),
        ({**ADA, "schema": None}, "schema", "object or a boolean"),
        ({"prompt": "x", "regex": "(a"}, "regex", "position 0"),
        ({"prompt": "x", "grammar": "root ::= a"}, "grammar", "`a` is not defined"),
        ({"prompt": "x", "choices": []}, "choices", "at least 1"),
        ({"prompt": "", "raw": True, "regex": "a"}, "prompt", "empty"),
    ],
)
def test_bad_fields_are_named(server, body, param, words):
    error = error_of(server.generate(**body))
    assert error["param"] == param
    assert words in error["message"]


@pytest.mark.parametrize(
    ("content", "statuses"),
    [
        (b"{", {400}),
        (b"", {400, 422}),
        (b"[]", {422}),
        (b'{"prompt": "\xff", "schema": {}}', {400}),
        (rb'{"prompt": "\ud800", "schema": {}}', {400}),
        (b'{"prompt": "x", "schema": {}, "temperature": NaN}', {400}),
        (b'{"prompt": "x", "schema": ' + b'{"not":' * 300 + b"{}" + b"}" * 301, {422}),
        (b'{"prompt": "x", "schema": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", {400}),
        (b" " * (9 << 20), {413}),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_malformed_body_is_a_4xx(server, content, statuses):
    headers = {"content-type": "application/json"}
    reply = server.post("/generate/json", content=content, headers=headers)
    assert reply.status_code in statuses
    assert error_of(reply, reply.status_code)["message"]


def test_the_openapi_document_describes_the_routes(server):
    document = server.get("/openapi.json").json()
    assert "200" in document["paths"]["/generate/json"]["post"]["responses"]
    assert "schema" in document["components"]["schemas"]["JsonRequest"]["required"]
    assert error_of(server.get("/nowhere"), 404)["code"] == "not_found"


def test_a_max_tokens_beyond_the_context_is_capped(server):
    assert server.ok(**ADA, max_tokens=9000)["value"]["year"] == 1815
