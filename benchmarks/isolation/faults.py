"""Requests that ask for far more work than their size suggests. Each function returns the statuses that it got."""

import json
import socket
import string
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx

from castwell.app.api import limits
from tests.support import record

KEY = "heavy"
PATIENCE_SECONDS = 6  # after which the caller leaves
LEFT = "left"
HELLO = [{"role": "user", "content": "Hello."}]
PROMPTS = [f"Story {number}:" for number in range(32)]
LONG_PROMPT = "All work and no play makes a dull day. " * 780
AMBIGUOUS = 'root ::= x{900}\nx ::= x x x | x x | "a"'
END_TOKEN = 2


def post(server, route, body, seconds=PATIENCE_SECONDS):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    headers = {"authorization": f"Bearer {KEY}", "content-type": "application/json"}
    try:
        return server.post(route, content=content, headers=headers, timeout=seconds).status_code
    except httpx.TimeoutException:
        return LEFT


def at_once(server, route, bodies, seconds=PATIENCE_SECONDS):
    with ThreadPoolExecutor(len(bodies)) as threads:
        return list(threads.map(lambda body: post(server, route, body, seconds), bodies))


def integers_past_64_bits(server):
    call = {"function": {"name": "f", "arguments": json.dumps({"id": 10**20})}}
    history = [
        *HELLO,
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "content": "Done."},
    ]
    return [
        post(
            server,
            "/generate/regex",
            {"prompt": "x", "regex": "a", "chat_template_kwargs": {"x": 2**64}},
        ),
        post(server, "/v1/chat/completions", {"messages": history, "max_tokens": 2}),
    ]


def many_required_properties(server):
    schema = record(**{f"p{number}": {"type": "integer"} for number in range(3500)})
    return [post(server, "/grammars/check", {"schema": schema}, 60)]


def long_lists_of_bad_items(server):
    calls = [{"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"}]
    return [
        post(server, "/v1/responses", {"input": [{}] * 80_000}),
        post(server, "/v1/chat/completions", {"messages": [1] * 400_000}),
        post(server, "/v1/responses", {"input": calls * 40_000}),
        post(server, "/v1/responses", {"input": calls * limits.MESSAGES}),
    ]


def a_large_regex_for_every_copy(server):
    regex = f"(?#{'x' * 1_000_000})[a-z ]+"
    return [
        post(
            server,
            "/v1/completions",
            {"prompt": PROMPTS, "n": 32, "regex": regex, "max_tokens": 50},
        )
    ]


def every_token_biased_for_every_copy(server):
    biases = {token: -100 if token % 2 else 1 for token in range(49_152)}
    body = {
        "prompt": PROMPTS,
        "n": 32,
        "logit_bias": biases,
        "frequency_penalty": 1,
        "regex": "[a-z ]{99}",
    }
    return [post(server, "/v1/completions", body)]


def every_printable_character_banned(server):
    words = [*string.printable, *(f"word {number}" for number in range(924))]
    body = {"prompt": PROMPTS[:4], "n": 32, "bad_words": words, "logit_bias": {END_TOKEN: -100}}
    return [post(server, "/v1/completions", body | {"max_tokens": 200})]


def most_pairs_of_letters_banned(server):
    letters = string.ascii_lowercase + " "
    words = [first + second for first in letters for second in letters]
    body = {
        "prompt": PROMPTS[:4],
        "n": 32,
        "bad_words": words,
        "regex": r"[a-z ]{200}|[a-z0-9 ]{300}",
    }
    return [post(server, "/v1/completions", body)]


def many_copies_of_a_long_prompt(server):
    body = {"prompt": [LONG_PROMPT] * 32, "n": 32, "max_tokens": 200}
    return [post(server, "/v1/completions", body, 4 * PATIENCE_SECONDS)]


def long_drafts_for_every_copy(server):
    body = {"prompt": PROMPTS, "n": 32, "guided_choice": [LONG_PROMPT[:9000]], "logprobs": 20}
    return [post(server, "/v1/completions", body)]


def many_tools_for_every_copy(server):
    tools = [
        {"function": {"name": f"f{number}", "parameters": {"maxProperties": number}}}
        for number in range(128)
    ]
    return [post(server, "/v1/chat/completions", {"messages": HELLO, "tools": tools, "n": 32})]


def long_choices_to_score(server):
    choices = [f"{number} {LONG_PROMPT[:19_000]}" for number in range(100)]
    return [post(server, "/generate/choice", {"prompt": "x", "choices": choices, "score": True})]


def many_requests_with_a_slow_grammar(server):
    return at_once(server, "/generate/grammar", [{"prompt": "a" * 50, "grammar": AMBIGUOUS}] * 64)


def slow_regexes_whose_clients_leave(server):
    bodies = [{"prompt": "x", "regex": f"(a{{1,300}}){{1,{300 - number}}}"} for number in range(9)]
    return [
        *at_once(server, "/generate/regex", bodies, 1),
        post(server, "/grammars/check", {"regex": "trivial"}),
    ]


def slow_regexes_whose_clients_stay(server):
    bodies = [{"prompt": "x", "regex": f"[ab]*a[ab]{{{40 + number}}}"} for number in range(9)]
    return at_once(server, "/generate/regex", bodies)


def schemas_with_large_validators(server):
    def schema(mark):
        return record(
            **{
                f"p{number}": {"pattern": rf"^\p{{L}}{{1,40}}{mark}{number}$"}
                for number in range(40)
            }
        )

    return at_once(server, "/grammars/check", [{"schema": schema(mark)} for mark in "abcdef"], 60)


def as_many_texts_as_allowed(server):
    texts = [f"text number {number}" for number in range(limits.CHECKED_TEXTS)]
    return [post(server, "/grammars/check", {"regex": "[a-z ]+[0-9]+", "texts": texts}, 60)]


def many_large_bodies(server):
    parts = [{"type": "text", "text": ""}] * limits.MESSAGE_ITEMS
    body = json.dumps({"messages": [{"role": "user", "content": parts}] * 80}).encode()
    return at_once(server, "/v1/chat/completions", [body] * 60)


def many_waiting_requests_with_large_fields(server):
    body = {"prompt": "x", "logit_bias": dict.fromkeys(range(49_152), 1), "max_tokens": 999}
    return at_once(server, "/v1/completions", [json.dumps(body).encode()] * 100)


def many_waiting_requests_with_large_constraints(server):
    bodies = [
        {"prompt": "x", "regex": f"[0-9]{{{7000 + number}}}|[a-z]{{20000}}"} for number in range(60)
    ]
    return at_once(server, "/generate/regex", bodies, 5 * PATIENCE_SECONDS)


def bodies_that_stop_one_byte_short(server):
    size = 8 << 20
    head = f"POST /generate/json HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {KEY}\r\nContent-Length: {size}\r\n\r\n"
    with ExitStack() as stack:
        connections = []
        for _ in range(60):
            connection = stack.enter_context(
                socket.create_connection((server.base_url.host, server.base_url.port))
            )
            connection.sendall(head.encode() + b" " * (size - 1))
            connections.append(connection)
        time.sleep(limits.SILENT_SECONDS)
        for connection in connections:
            connection.settimeout(10)
        return [
            int(connection.makefile("rb").read().split()[1]) for connection in connections
        ]  # read to the close


# With the statuses that each may get.
FAULTS = {
    integers_past_64_bits: {200},
    many_required_properties: {200},
    long_lists_of_bad_items: {413, 422},
    a_large_regex_for_every_copy: {200, LEFT},
    every_token_biased_for_every_copy: {200, 422, LEFT},
    every_printable_character_banned: {200, 422, LEFT},
    most_pairs_of_letters_banned: {200, 422, LEFT},
    many_copies_of_a_long_prompt: {200, LEFT},
    long_drafts_for_every_copy: {422, LEFT},
    many_tools_for_every_copy: {200, 422, LEFT},
    long_choices_to_score: {200, LEFT},
    many_requests_with_a_slow_grammar: {422, LEFT},
    slow_regexes_whose_clients_leave: {200, LEFT},
    slow_regexes_whose_clients_stay: {422, LEFT},
    schemas_with_large_validators: {200, 422},
    as_many_texts_as_allowed: {200},
    many_large_bodies: {422, 429, LEFT},
    many_waiting_requests_with_large_fields: {200, 422, 429, LEFT},
    many_waiting_requests_with_large_constraints: {200, 422, 429, LEFT},
    bodies_that_stop_one_byte_short: {408},
}
