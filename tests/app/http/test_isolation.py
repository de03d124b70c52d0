"""What one request cannot do to the server, or to the requests beside it."""

import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from castwell.app.api import limits
from tests.support import (
    ADA,
    ENDLESS,
    ROOT,
    error_of,
    record,
    running_server,
    stalling_grammar,
    wait_until,
)

pytestmark = pytest.mark.model

HELLO = [{"role": "user", "content": "Hello."}]
UNKNOWN_FIELDS = dict.fromkeys(map(str, range(99_999)), 1)
# It shows the variable and the call, so the prompt's length tells whether they arrived whole.
TEMPLATE = "{{ x }}{% for m in messages %}{{ m.content }}{{ m.tool_calls }}{% endfor %}"


@pytest.fixture(scope="module")
def small():
    """It has four places, and counts as stalled after two silent seconds."""
    options = ["--max-num-seqs", 2, "--max-queue", 2, "--hang-seconds", 20]
    with running_server(*options, "--chat-template", TEMPLATE) as server:
        yield server


def worker_of(server):
    return psutil.Process(server.process.pid).children()[0]


def connect(server):
    return socket.create_connection((server.base_url.host, server.base_url.port), timeout=60)


def test_integers_past_64_bits_reach_the_template_whole(small):
    def prompt_tokens(number):
        reply = small.ok(prompt="?", regex="a", chat_template_kwargs={"x": number})
        return reply["usage"]["prompt_tokens"]

    assert prompt_tokens(2**64) - prompt_tokens(2) == 19  # a token for each digit

    def tokens_with_id(number):
        call = {"function": {"name": "f", "arguments": json.dumps({"id": number})}}
        messages = [{"role": "assistant", "tool_calls": [call]}]
        return small.ok(messages=messages, regex="a")["usage"]["prompt_tokens"]

    assert tokens_with_id(10**20 + 1) - tokens_with_id(1) == 20


def test_no_depth_of_nesting_stops_the_server(small):
    statuses = set()
    for depth in [*range(200, 900, 100), *range(900, 1010, 5)]:
        nested = "[" * depth + "]" * depth
        body = f'{{"prompt": "x", "regex": "a", "chat_template_kwargs": {{"y": {nested}}}}}'
        statuses.add(small.post("/generate/regex", content=body).status_code)
    assert statuses == {200, 400, 422}
    assert "castwell_worker_restarts_total 0.0" in small.get("/metrics").text


def test_every_copy_takes_a_place(small):
    def complete(**fields):
        return small.post("/v1/completions", json={"prompt": "x", "max_tokens": 2} | fields)

    refusal = error_of(complete(prompt=["x"] * 32, n=32))
    assert "1,024 answers at once, and this server's queue holds 4" in refusal["message"]
    assert len(complete(prompt=["x", "y"], n=2).json()["choices"]) == 4
    with small.stream("POST", "/generate/regex", json=ENDLESS | {"stream": True}):
        assert error_of(complete(n=4), 429)["code"] == "overloaded"
        assert complete(n=3).status_code == 200
        scored = small.ok(prompt="x", choices=list("abcdefghij"), score=True)
        assert len(scored["probabilities"]) == 10
    wait_until(lambda: complete(n=4).is_success)


def test_a_small_request_does_not_wait_for_a_whole_fan_out(server):
    prompts = [f"{number} is" for number in range(32)]
    body = {"prompt": prompts, "n": 32, "regex": "[0-9]{12}", "stream": True}
    with server.stream("POST", "/v1/completions", json=body):
        assert server.ok(prompt="x", choices=["y"])["text"] == "y"
        assert server.health()["waiting"] > 500
    wait_until(lambda: server.health()["waiting"] == server.health()["running"] == 0)


def test_health_fails_while_the_worker_is_stalled(small):
    worker = worker_of(small)
    worker.suspend()
    try:
        wait_until(lambda: small.get("/health").status_code == 503, seconds=10)
        assert "stopped answering" in small.health()["error"]["message"]
    finally:
        worker.resume()
    wait_until(lambda: small.get("/health").is_success)
    assert worker_of(small) == worker


def test_an_object_that_overflows_an_engine_s_stack_is_enforced_without_it(small):
    document = {f"p{number}": number for number in range(3500)}
    schema = record(**{name: {"type": "integer"} for name in document})
    worker = worker_of(small)
    texts = [json.dumps(document), "{}"]
    reply = small.post("/grammars/check", json={"schema": schema, "texts": texts})
    assert reply.json()["accepted"] == [True, False]
    assert worker_of(small) == worker


def test_compiling_stops_when_its_clients_leave(small):
    def processor_seconds():
        times = [process.cpu_times() for process in worker_of(small).children(recursive=True)]
        return sum(each.user + each.children_user for each in times)

    def leave(number):
        with pytest.raises(httpx.TimeoutException):
            small.post("/grammars/check", json={"grammar": stalling_grammar(number)}, timeout=0.3)

    before = processor_seconds()
    list(ThreadPoolExecutor(4).map(leave, range(4)))
    assert small.ok(prompt="x", regex="trivial")["text"] == "trivial"
    time.sleep(3)
    assert processor_seconds() - before < 2.5  # left to run, each would take 3


def test_as_many_texts_as_allowed_are_checked(server):
    years = range(limits.CHECKED_TEXTS)
    texts = [json.dumps({"name": "Ada Lovelace", "year": year}) for year in years]
    reply = server.post("/grammars/check", json={"schema": ADA["schema"], "texts": texts})
    assert reply.json()["accepted"] == [True] * len(texts)


@pytest.mark.parametrize(
    ("route", "body", "status", "words"),
    [
        ("/v1/responses", {"input": [{}] * 80_000}, 422, "Field required"),
        ("/v1/chat/completions", {"messages": [1] * 400_000}, 413, "more than 250,000 JSON values"),
        ("/v1/chat/completions", {"messages": [1] * 9000}, 422, "`messages.0`"),
        ("/v1/chat/completions", {"messages": HELLO * 10_001}, 422, "at most 10000 items"),
        ("/generate/json", ADA | UNKNOWN_FIELDS, 422, "`4`: unknown field"),
        ("/generate/json", ADA | {"x" * 99_999: 1}, 422, "unknown field"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_long_list_gets_a_short_refusal(server, route, body, status, words):
    reply = server.post(route, json=body)
    assert words in error_of(reply, status)["message"]
    assert len(reply.content) < 5000


def test_values_inside_a_past_call_count_and_commas_inside_a_text_do_not(server):
    many = json.dumps([0] * limits.VALUES)
    call = {"function": {"name": "f", "arguments": many}}
    reply = server.generate(messages=[{"role": "assistant", "tool_calls": [call]}], regex="a")
    assert "JSON values" in error_of(reply, 413)["message"]
    assert error_of(server.generate(prompt=many, regex="a"))["code"] == "context_length_exceeded"


@pytest.mark.parametrize("content", [b"", b" \n"])
def test_an_empty_body_is_called_that(server, content):
    reply = server.post("/generate/json", content=content)
    assert "the body is empty" in error_of(reply, 400)["message"]


def test_stalled_bodies_are_bounded_and_ended(small):
    size = 8 << 20
    head = f"POST /generate/json HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size}\r\n\r\n"
    main = psutil.Process(small.process.pid)
    before = main.memory_info().rss
    connections = [connect(small) for _ in range(30)]
    for connection in connections:
        connection.sendall(head.encode() + b" " * (size - 1))
    assert small.ok(prompt="x", regex="a")["text"] == "a"
    large = {"prompt": "x", "regex": "a", "chat_template_kwargs": {}}
    padded = json.dumps(large).ljust(size)
    assert error_of(small.post("/generate/regex", content=padded), 429)["code"] == "overloaded"
    assert main.memory_info().rss - before < 120 << 20
    for connection in connections:
        with connection:
            assert b'"body_timeout"' in connection.makefile("rb").read()  # to the close
    assert small.post("/generate/regex", content=padded).status_code == 200


def test_headers_without_end_are_refused(small):
    with connect(small) as connection, pytest.raises(ConnectionError):  # noqa: PT012
        connection.sendall(b"GET /health HTTP/1.1\r\nX-Long: ")
        for _ in range(1000):
            connection.sendall(b"a" * 65536)


def test_a_sample_of_the_isolation_benchmark():
    faults = "every_copy|printable|bad_items"
    command = [sys.executable, "-m", "benchmarks.isolation", "--bodies", "60", "--faults", faults]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "60 grown bodies" in result.stdout
