"""Faults that peers have shipped, on every engine, and on what is left when the others are broken."""

import ipaddress

import pytest

from tests.grammars.engines.test_engines import OCTET
from tests.support import ADA, error_of, record, running_server

IPV4 = rf"({OCTET}\.){{3}}{OCTET}"
NESTED = 'root ::= "(" root ")" | "x"'


@pytest.fixture(scope="module", params=["llguidance", "xgrammar", "outlines-core"])
def engine_server(request, tmp_path_factory):
    engine, broken = request.param, tmp_path_factory.mktemp("broken")
    faults = {
        "llguidance": {"xgrammar": "undefined_name", "outlines_core": "raise SystemExit(3)"},
        "xgrammar": {},
        "outlines-core": {
            "xgrammar": "raise OSError('bad symbol')",
            "llguidance": "import os; os.abort()",
        },
    }
    for package, code in faults[engine].items():
        (broken / f"{package}.py").write_text(code)
    options = [] if faults[engine] else ["--engine", engine]
    with running_server(*options, env={"PYTHONPATH": str(broken)}) as server:
        yield engine, server


def test_an_integer_is_an_integer(engine_server):
    engine, server = engine_server
    reply = server.ok(
        prompt='Repeat: {"n": 2.0}', schema=record(n={"type": "integer"}), temperature=0
    )
    assert (reply["engine"], type(reply["value"]["n"])) == (engine, int)
    assert server.ok(**ADA)["value"] == {"name": "Ada Lovelace", "year": 1815}
    assert server.ok(prompt="x", choices=["only"])["text"] == "only"


def test_an_address_stops_where_it_must_and_no_sooner(engine_server):
    _, server = engine_server
    ipaddress.IPv4Address(
        server.ok(prompt="100.101.102.10319216 " * 5, raw=True, regex=IPV4, temperature=0)["text"]
    )
    assert server.ok(prompt="1.2.3.25\n" * 6, raw=True, regex=IPV4, temperature=0)[
        "text"
    ].startswith("1.2.3.25")
    checked = server.post(
        "/grammars/check", json={"regex": IPV4, "texts": ["1.2.3.25", "1.2.3.256"]}
    )
    assert checked.json()["accepted"] == [True, False]


def test_a_recursive_grammar_works_or_names_the_missing_package(engine_server):
    engine, server = engine_server
    reply = server.generate(prompt="x", grammar=NESTED, max_tokens=12, on_length="close")
    if engine == "outlines-core":
        assert (
            "xgrammar could not be loaded (OSError: bad symbol); llguidance crashed"
            in error_of(reply)["message"]
        )
    else:
        assert (reply.json()["engine"], reply.json()["text"].strip("()")) == (engine, "x")
