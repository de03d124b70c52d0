"""Faults that peers have shipped, on each engine, with the other engines broken or ruled out."""

import ipaddress

import pytest

from tests.grammars.engines.test_engines import OCTET
from tests.support import ADA, record, running_server

pytestmark = pytest.mark.model

IPV4 = rf"({OCTET}\.){{3}}{OCTET}"
NESTED = 'root ::= "(" root ")" | "x"'


@pytest.fixture(scope="module", params=["llguidance", "xgrammar", "outlines-core"])
def engine_server(request, tmp_path_factory):
    engine = request.param
    broken = tmp_path_factory.mktemp("broken")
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
    options = []
    if not faults[engine]:
        options = ["--engine", engine]
    with running_server(*options, env={"PYTHONPATH": str(broken)}) as server:
        yield engine, server


def test_an_integer_is_an_integer(engine_server):
    engine, server = engine_server
    schema = record(n={"type": "integer"})
    reply = server.ok(prompt='Repeat: {"n": 2.0}', schema=schema, temperature=0)
    assert (reply["engine"], type(reply["value"]["n"])) == (engine, int)
    assert server.ok(**ADA)["value"] == {"name": "Ada Lovelace", "year": 1815}
    assert server.ok(prompt="x", choices=["only"])["text"] == "only"


def test_an_address_stops_where_it_must_and_no_sooner(engine_server):
    _, server = engine_server

    def address_after(prompt):
        return server.ok(prompt=prompt, raw=True, regex=IPV4, temperature=0)["text"]

    ipaddress.IPv4Address(address_after("100.101.102.10319216 " * 5))
    assert address_after("1.2.3.25\n" * 6).startswith("1.2.3.25")
    texts = ["1.2.3.25", "1.2.3.256"]
    checked = server.post("/grammars/check", json={"regex": IPV4, "texts": texts})
    assert checked.json()["accepted"] == [True, False]


def test_a_recursive_grammar_works_with_no_engine_and_the_log_says_why(engine_server):
    engine, server = engine_server
    reply = server.generate(prompt="x", grammar=NESTED, max_tokens=12, on_length="close")
    assert reply.json()["text"].strip("()") == "x"
    if engine == "outlines-core":
        assert reply.json()["engine"] == "cursor"
        assert "xgrammar could not be loaded (OSError: bad symbol)" in server.log.read_text()
        assert "llguidance crashed" in server.log.read_text()
    else:
        assert reply.json()["engine"] == engine
