"""Requests that ask for far more work than their size suggests.

Each fault is a function that returns the statuses that it got.
"""

import itertools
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
VOCABULARY_SIZE = 49_152


def post(server, route, body, seconds=PATIENCE_SECONDS):
    if not isinstance(body, bytes):
        body = json.dumps(body).encode()
    headers = {"authorization": f"Bearer {KEY}", "content-type": "application/json"}
    try:
        return server.post(route, content=body, headers=headers, timeout=seconds).status_code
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
    with_variable = {"prompt": "x", "regex": "a", "chat_template_kwargs": {"x": 2**64}}
    return [
        post(server, "/generate/regex", with_variable),
        post(server, "/v1/chat/completions", {"messages": history, "max_tokens": 2}),
    ]


def many_required_properties(server):
    schema = record(**{f"p{number}": {"type": "integer"} for number in range(3500)})
    return [post(server, "/grammars/check", {"schema": schema}, seconds=60)]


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
    body = {"prompt": PROMPTS, "n": 32, "regex": regex, "max_tokens": 50}
    return [post(server, "/v1/completions", body)]


def every_token_biased_for_every_copy(server):
    biases = dict(zip(range(VOCABULARY_SIZE), itertools.cycle([1, -100])))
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
    regex = "[a-z ]{200}|[a-z0-9 ]{300}"
    body = {"prompt": PROMPTS[:4], "n": 32, "bad_words": words, "regex": regex}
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


def slow_regex(number):
    """No text matches it, and only a search of all its states shows that."""
    pattern = f"[ab]*a[ab]{{{40 + number}}}"
    return f"(?!{pattern}$){pattern}"


def slow_regexes_whose_clients_leave(server):
    bodies = [{"prompt": "x", "regex": slow_regex(number)} for number in range(9)]
    return [
        *at_once(server, "/generate/regex", bodies, seconds=1),
        post(server, "/grammars/check", {"regex": "trivial"}),
    ]


def slow_regexes_whose_clients_stay(server):
    bodies = [{"prompt": "x", "regex": slow_regex(number)} for number in range(9, 18)]
    return at_once(server, "/generate/regex", bodies)


def a_regex_with_a_new_state_at_every_token(server):
    body = {"prompt": "x", "regex": "[ab]*a[ab]{40}[ab]{0,9}c", "n": 32, "temperature": 2}
    return [post(server, "/v1/completions", body)]


def schemas_with_large_validators(server):
    def schema(mark):
        properties = {}
        for number in range(40):
            properties[f"p{number}"] = {"pattern": rf"^\p{{L}}{{1,40}}{mark}{number}$"}
        return record(**properties)

    bodies = [{"schema": schema(mark)} for mark in "abcdef"]
    return at_once(server, "/grammars/check", bodies, seconds=60)


def as_many_texts_as_allowed(server):
    texts = [f"text number {number}" for number in range(limits.CHECKED_TEXTS)]
    return [post(server, "/grammars/check", {"regex": "[a-z ]+[0-9]+", "texts": texts}, seconds=60)]


def many_large_bodies(server):
    parts = [{"type": "text", "text": ""}] * limits.MESSAGE_ITEMS
    body = json.dumps({"messages": [{"role": "user", "content": parts}] * 80}).encode()
    return at_once(server, "/v1/chat/completions", [body] * 60)


def many_tool_results(server):
    results = [{"type": "tool_result", "tool_use_id": "1", "content": "a"}] * 5
    messages = [{"role": "user", "content": results}] * limits.MESSAGES
    return [post(server, "/v1/messages", {"messages": messages})]


def many_waiting_requests_with_large_fields(server):
    body = {
        "prompt": "x",
        "logit_bias": dict.fromkeys(range(VOCABULARY_SIZE), 1),
        "max_tokens": 999,
    }
    return at_once(server, "/v1/completions", [json.dumps(body).encode()] * 100)


def many_waiting_requests_with_large_constraints(server):
    bodies = [
        {"prompt": "x", "regex": f"[0-9]{{{7000 + number}}}|[a-z]{{20000}}"} for number in range(60)
    ]
    return at_once(server, "/generate/regex", bodies, 5 * PATIENCE_SECONDS)


def bodies_that_stop_one_byte_short(server):
    size = 8 << 20
    head = (
        "POST /generate/json HTTP/1.1\r\n"
        "Host: x\r\n"
        f"Authorization: Bearer {KEY}\r\n"
        f"Content-Length: {size}\r\n\r\n"
    )
    address = (server.base_url.host, server.base_url.port)
    with ExitStack() as stack:
        connections = []
        for _ in range(60):
            connection = stack.enter_context(socket.create_connection(address))
            connection.sendall(head.encode() + b" " * (size - 1))
            connections.append(connection)
        time.sleep(limits.SILENT_SECONDS)
        return [read_status(connection) for connection in connections]


def read_status(connection):
    connection.settimeout(10)
    reply = connection.makefile("rb").read()  # to the close
    _, status, *_ = reply.split()
    return int(status)


# With the statuses that each may get.
FAULTS = {
    integers_past_64_bits: {200},
    many_required_properties: {200},
    long_lists_of_bad_items: {400, 413, 422},  # 400 for the prompt past the context
    a_large_regex_for_every_copy: {200, LEFT},
    every_token_biased_for_every_copy: {200, 422, LEFT},
    every_printable_character_banned: {200, 422, LEFT},
    most_pairs_of_letters_banned: {200, 422, LEFT},
    many_copies_of_a_long_prompt: {200, LEFT},
    long_drafts_for_every_copy: {422, LEFT},
    many_tools_for_every_copy: {200, 422, LEFT},
    long_choices_to_score: {200, LEFT},
    many_requests_with_a_slow_grammar: {422, LEFT},
    slow_regexes_whose_clients_leave: {200, 422, LEFT},
    slow_regexes_whose_clients_stay: {422, LEFT},
    a_regex_with_a_new_state_at_every_token: {200, 422, LEFT},
    schemas_with_large_validators: {200, 422},
    as_many_texts_as_allowed: {200},
    many_tool_results: {400, LEFT},
    many_large_bodies: {400, 429, LEFT},
    many_waiting_requests_with_large_fields: {200, 422, 429, LEFT},
    many_waiting_requests_with_large_constraints: {200, 422, 429, LEFT},
    bodies_that_stop_one_byte_short: {408},
}
