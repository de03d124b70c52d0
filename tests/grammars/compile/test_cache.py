"""The grammar cache, with real sandbox processes."""

import json
import struct
import time
from contextlib import closing, suppress
from types import SimpleNamespace

import psutil
import pytest

from castwell.grammars.compile.cache import GrammarCache
from castwell.grammars.constraint import Constraint, SandboxKilledError, TooComplexError
from castwell.grammars.processes import spawn
from tests.support import ROOT, stalling_grammar, wait_until


@pytest.fixture(scope="module")
def cache(vocabulary):
    grammars = GrammarCache(vocabulary, max_bytes=1 << 20)
    yield grammars
    grammars.close()


def test_simultaneous_requests_share_one_compilation(cache):
    futures = [cache.get(Constraint("regex", "shared")) for _ in range(8)]
    assert len({id(future.result().compiled) for future in futures}) == 1


def test_the_least_recently_used_make_way(cache):
    def entry(name):
        return cache.get(Constraint("regex", name)).result()

    kept = entry("kept")
    dropped = entry("dropped")
    for index in range(10):
        entry(f"other{index}")
        assert entry("kept") is kept
        assert 0 < cache.bytes_used <= 1 << 20
    assert entry("dropped") is not dropped


def test_a_stalled_compilation_is_killed_while_others_go_on(cache):
    stalling = cache.get(Constraint("grammar", stalling_grammar()))
    time.sleep(0.1)
    entry = cache.get(Constraint("regex", "a+")).result()
    assert cache.check(entry, ["aa", "b"]).result() == [True, False]
    with pytest.raises(TooComplexError, match="seconds"):
        stalling.result()
    assert cache.get(Constraint("regex", "after")).result().compiled.min_tokens == 1


def test_a_pattern_that_explodes_runs_out_of_time_or_memory(cache):
    with pytest.raises(TooComplexError, match=r"3 seconds|128 MiB"):
        cache.get(Constraint("regex", "(?![ab]*a[ab]{20}$)[ab]*a[ab]{20}")).result()


CRASHING_LLGUIDANCE = """
import os
def LLParserLimits(*_, **__): pass
LLTokenizer = TokenizerWrapper = LLParserLimits
class LLMatcher:
    def __init__(self, *_, **__): os.abort()
"""


def test_an_engine_that_crashes_gives_way_to_the_next(vocabulary, tmp_path, monkeypatch):
    (tmp_path / "llguidance.py").write_text(CRASHING_LLGUIDANCE)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{ROOT}")
    with closing(GrammarCache(vocabulary, 1 << 20)) as grammars:
        entry = grammars.get(Constraint("grammar", 'root ::= "(" root ")" | "x"')).result()
        assert entry.compiled.engine == "xgrammar"
        assert grammars.check(entry, ["(x)", "(x"]).result() == [True, False]


def test_what_a_form_builds_later_counts_too(cache):
    growing = cache.get(Constraint("regex", "growing")).result()
    growing.compiled.form = SimpleNamespace(grown_bytes=1 << 20)
    cache.get(Constraint("regex", "another")).result()
    assert cache.get(Constraint("regex", "growing")).result() is not growing


def fork_servers():
    """Return those that this process has started."""
    module = "castwell.grammars.compile.sandbox_main"
    living = [child for child in psutil.Process().children() if child.status() != "zombie"]
    return [child for child in living if module in child.cmdline()]


def sandboxes():
    return [sandbox for server in fork_servers() for sandbox in server.children()]


@pytest.mark.parametrize(
    ("victims", "length"),
    [(fork_servers, 20_000), (sandboxes, 20_001)],
    ids=["fork server", "sandbox"],
)
def test_a_job_whose_process_is_killed_from_outside_runs_again(cache, victims, length):
    cache.get(Constraint("regex", f"warm{length}")).result()
    compiling = cache.get(Constraint("regex", f"[a-z]{{{length}}}"))
    time.sleep(0.05)
    for process in victims():
        process.kill()
    assert compiling.result().compiled.min_tokens > 1000


@pytest.mark.parametrize(
    "sent", [b"", b"\0\0", struct.pack("!i", 1000) + b"part"], ids=["none", "length", "body"]
)
def test_a_fork_server_ends_quietly_when_its_parent_leaves_in_mid_message(sent, capfd):
    process, connection = spawn("castwell.grammars.compile.sandbox_main")
    with connection:
        connection.sendall(sent)
    assert process.wait() == 0
    assert capfd.readouterr().err == ""


def test_a_second_kill_is_not_blamed_on_the_constraint(cache):
    compiling = cache.get(Constraint("grammar", stalling_grammar(1)))
    while not compiling.done():
        time.sleep(0.2)
        for process in sandboxes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
    with pytest.raises(SandboxKilledError):
        compiling.result()


def test_a_compilation_goes_on_until_its_last_caller_leaves(cache):
    leaving = cache.get(Constraint("regex", "[a-z]{30000}"))
    staying = cache.get(Constraint("regex", "[a-z]{30000}"))
    assert leaving.cancel()
    assert staying.result().compiled.min_tokens > 1000

    abandoned = cache.get(Constraint("grammar", stalling_grammar(2)))
    time.sleep(0.1)
    assert abandoned.cancel()
    asked_again = cache.get(Constraint("grammar", stalling_grammar(2)))
    assert not asked_again.done()
    asked_again.cancel()
    wait_until(lambda: not cache._compiling, seconds=2)


def test_a_validator_far_larger_than_its_schema_is_counted_and_bounded(cache):
    def compile_patterns(count):
        properties = {
            str(number): {"pattern": rf"^\p{{L}}{{1,40}}{number}$"} for number in range(count)
        }
        return cache.get(Constraint("json", json.dumps({"properties": properties}))).result()

    assert compile_patterns(10).compiled.size > 10 << 20
    with pytest.raises(TooComplexError):
        compile_patterns(150)
