"""Retries, limits and typing, against a stand-in server."""

import json
import socket
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import castwell
from castwell.app.client import connection
from tests.app.records.stand_in import echo, failing, running_stand_in
from tests.support import PERSON, ROOT


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr(connection, "_RETRY_SECONDS", (0.01, 0.01))
    with running_stand_in() as running:
        yield running


async def ask(url, **options):
    async with castwell.AsyncClient(url, **options) as client:
        return await client.generate("Ada", PERSON)


def error_body(code):
    return json.dumps({"error": {"message": "no", "code": code}})


@pytest.mark.parametrize(("times", "status"), [(4, 429), (2, 502), (2, 503)])
async def test_a_server_that_is_busy_or_briefly_away_is_waited_for(stand_in, times, status):
    stand_in.answer = failing(times, status, headers={"Retry-After": "0"})
    assert (await ask(stand_in.url)).value["name"] == "Ada"


@pytest.mark.parametrize(
    ("status", "text", "kind", "tries"),
    [
        (401, error_body("invalid_api_key"), castwell.AccessError, 1),
        (422, error_body("invalid_request"), castwell.RequestError, 1),
        (500, error_body("worker_died_twice"), castwell.ServerError, 1),
        (503, error_body("not_ready"), castwell.UnavailableError, 3),
        (500, "<h1>Sorry</h1>", castwell.UnavailableError, 3),
        (200, "<h1>Welcome</h1>", castwell.UnavailableError, 1),
    ],
)
async def test_each_failure_has_its_error(stand_in, status, text, kind, tries):
    stand_in.answer = failing(99, status, text)
    with pytest.raises(kind):
        await ask(stand_in.url)
    assert len(stand_in.prompts) == tries


async def test_the_timeout_bounds_the_wait_for_a_busy_server(stand_in):
    stand_in.answer = failing(99, 429)
    with pytest.raises(castwell.UnavailableError, match=r"no answer within 0\.2 seconds"):
        await ask(stand_in.url, timeout=0.2)


async def test_a_wrong_address_fails_at_once():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
        for url in (f"http://127.0.0.1:{port}", f"127.0.0.1:{port}", "http://127.0.0.1:port"):
            with pytest.raises(castwell.UnavailableError, match="cannot reach the server"):
                await ask(url, timeout=5)


async def test_map_has_as_many_underway_as_it_may(stand_in):
    together = threading.Barrier(4, timeout=10)
    underway = set()
    counts = []

    def answer(prompt):
        underway.add(prompt)
        together.wait()
        counts.append(len(underway))
        time.sleep(0.01 * (int(prompt) % 3))
        underway.remove(prompt)
        return echo(prompt)

    stand_in.answer = answer
    prompts = list(map(str, range(20)))
    async with castwell.AsyncClient(stand_in.url, concurrency=4) as client:
        assert [result.value["name"] async for result in client.map(prompts, PERSON)] == prompts
    assert max(counts) == 4


def test_a_prompt_that_is_no_text_fails_alone(stand_in):
    prompts = [b"Ada", None, float("nan"), np.str_("Ada")]
    with castwell.Client(stand_in.url) as client:
        *errors, result = client.map(prompts, PERSON, return_errors=True)
    assert [str(error).split()[-1] for error in errors] == ["bytes", "NoneType", "float"]
    assert stand_in.prompts == [result.value["name"]] == ["Ada"]


def test_a_map_that_outlives_its_client_says_so(stand_in):
    busy = failing(99, 429)
    stand_in.answer = lambda prompt: echo(prompt) if prompt == "first" else busy(prompt)
    with castwell.Client(stand_in.url) as client:
        results = client.map(["first", "second"], PERSON)
        next(results)
    with pytest.raises(castwell.UnavailableError):
        next(results)


def test_map_refuses_a_single_prompt(stand_in):
    with castwell.Client(stand_in.url) as client, pytest.raises(castwell.RequestError):
        next(client.map("Ada", PERSON))
    assert not stand_in.prompts


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "exactly one of `url` and `model`"),
        ({"url": "http://127.0.0.1", "dtype": "float32"}, "`dtype` goes with `model`"),
        ({"model": "m", "dtyp": "float32"}, "no setting `dtyp`"),
        ({"model": "m", "dtype": "float8"}, "float8"),
    ],
)
def test_wrong_settings_are_named(options, words):
    with pytest.raises(castwell.StartError, match=words):
        castwell.Client(**options)


def test_importing_loads_no_large_library():
    script = "import castwell, sys; print(*sys.modules)"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert not {b"torch", b"numpy", b"litestar", b"pydantic"} & set(result.stdout.split())


def test_a_type_checker_sees_the_value_s_type(tmp_path):
    (tmp_path / "use.py").write_text(
        "from typing import assert_type\n"
        "import castwell\n"
        "client = castwell.Client('url')\n"
        "assert_type(client.generate('x', int, max_tokens=3).value, int)\n"
        "assert_type(next(client.map(['x'], int)).value, int)\n"
    )
    command = [sys.executable, "-m", "mypy", tmp_path / "use.py"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout
