"""Each engine does what the table of capabilities says of it."""

import json
import random
from pathlib import Path

import pytest

from castwell.grammars.compile.compiler import Compiler
from castwell.grammars.constraint import Constraint, EngineUnavailableError, UnsatisfiableError
from castwell.grammars.decoding import matcher
from castwell.grammars.decoding.guide import Guide
from castwell.grammars.engines import CAPABILITIES, load_engine
from castwell.grammars.vocabulary import Segmenter
from tests.grammars import samples
from tests.support import ENGINES, record

OCTET = r"(\d|[1-9]\d|1\d\d|2[0-4]\d|25[0-5])"
ESCAPED_KEY = record(**{'a"\\/': {"enum": ["é]", 1]}})
SUMS = 'root ::= root "+" root | "(" root ")" | "ab" | "a" "bc" | [🌑-🌘]'
SAMPLES = [
    ("json", Constraint("json", json.dumps(ESCAPED_KEY)), '{"a\\"\\\\/": "é]"}'),
    ("regular", Constraint("regex", rf"({OCTET}\.){{3}}{OCTET}"), "1.2.3.25"),
    ("regular", Constraint("regex", "(ab)*"), "abab"),
    ("regular", Constraint("choice", '["car", "carpet", "", "/\\"\\n"]'), "carpet"),
    ("regular", Constraint("grammar", "start: A B\nA: /a+/\nB: /ab/"), "aaab"),
    ("recursive", Constraint("grammar", SUMS), "(abc+🌓)+ab"),
]


def follows(compiled, vocabulary, tokens):
    """Check that the masks allow the text, and return the most tokens that one of them allowed."""
    guide = Guide(compiled, vocabulary, 10_000)
    widest = 0
    for token in tokens:
        mask = guide.masks.compute_mask()
        assert mask[token], (guide.output.text, vocabulary.tokens[token])
        assert guide.offer(token)
        widest = max(widest, mask.sum())
    assert guide.output.cursor.is_accepting
    return widest


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("kind", "constraint", "text"), SAMPLES)
def test_capabilities(compile_constraint, vocabulary, engine, kind, constraint, text):
    compiled = compile_constraint(constraint, engine)
    if engine not in CAPABILITIES[kind]:
        assert compiled.engine == "cursor"
        return
    assert compiled.engine == engine
    byte_by_byte = [vocabulary.by_bytes[bytes([byte])][0] for byte in text.encode()]
    for tokens in (vocabulary.encode(text.encode()), byte_by_byte):
        assert follows(compiled, vocabulary, tokens) < 1000


@pytest.mark.parametrize(
    ("engine", "rounds"), [("llguidance", 150), ("xgrammar", 40), ("outlines-core", 8)]
)
def test_a_mask_allows_all_that_the_cursor_does(compile_constraint, vocabulary, engine, rounds):
    rng = random.Random(engine)
    followed = 0
    unmasked = 0
    for _ in range(rounds):
        for constraint in (
            Constraint("json", json.dumps(samples.schema(rng, 2))),
            Constraint("regex", samples.regex(rng)),
        ):
            try:
                compiled = compile_constraint(constraint, engine)
            except UnsatisfiableError:
                continue
            text = samples.wander(compiled.form, rng, 12) or ""
            tokens = Segmenter(vocabulary).tokens(text.encode())
            if compiled.engine == "cursor":
                assert engine == "outlines-core", constraint  # which takes no recursive JSON
                unmasked += 1
            elif tokens and follows(compiled, vocabulary, tokens) > 0:
                followed += 1
    assert followed > max(rounds - unmasked, rounds // 2)


@pytest.mark.parametrize(("written", "characters_left"), [("", 3), ("é\\n", 1), ("a🌓c", 0)])
def test_a_nearly_full_string_masks_the_words_that_overflow_it(
    compile_constraint, vocabulary, written, characters_left
):
    strings = [{"type": "string", "maxLength": 3}, {"type": "string", "maxLength": 2}]
    schema = record(a={"anyOf": strings})
    guide = Guide(compile_constraint(Constraint("json", json.dumps(schema))), vocabulary, 100)
    assert all(map(guide.offer, vocabulary.encode(f'{{"a": "{written}'.encode())))
    mask = guide.masks.compute_mask()
    for token, data in enumerate(vocabulary.tokens):
        if data and guide.output.cursor.advance(data):
            assert mask[token], data
    words = [data for token, data in enumerate(vocabulary.tokens) if mask[token] and data.isalpha()]
    assert max(map(len, words), default=0) == characters_left


def test_a_slow_engine_is_dropped_and_the_cursor_goes_on(
    compile_constraint, vocabulary, monkeypatch
):
    guide = Guide(compile_constraint(Constraint("regex", "ab")), vocabulary, 10)
    monkeypatch.setattr(matcher, "_SLOW_SECONDS", -1)
    (a,) = vocabulary.encode(b"a")
    (b,) = vocabulary.encode(b"b")
    assert guide.masks.compute_mask()[a]
    assert guide.offer(a)
    assert guide.masks.compute_mask() is None
    assert not guide.offer(a)
    assert guide.offer(b)


def test_the_cursor_alone_gives_no_masks_and_still_decides(compile_constraint, vocabulary):
    compiled = compile_constraint(Constraint("regex", "ab"), "cursor")
    guide = Guide(compiled, vocabulary, 10)
    assert (compiled.engine, guide.masks.compute_mask()) == ("cursor", None)
    assert [guide.offer(*vocabulary.encode(text)) for text in (b"b", b"ab")] == [False, True]


def recursive_grammar(literal_length):
    return Constraint("grammar", f'root ::= "(" root ")" | "x" | "{"y" * literal_length}"')


@pytest.mark.parametrize(("length", "engine"), [(6_000, "llguidance"), (100_001, "cursor")])
def test_a_sketch_too_large_for_an_engine_goes_to_the_next_without_loading_it(
    vocabulary, length, engine, monkeypatch
):
    monkeypatch.setitem(CAPABILITIES, "recursive", ("xgrammar", "llguidance"))  # the smaller first
    loaded = []

    def load(name):
        loaded.append(name)
        return load_engine(name, vocabulary)

    assert Compiler(vocabulary, load).compile(recursive_grammar(length)).engine == engine
    assert set(loaded) <= {engine}


def test_a_missing_engine_is_an_error_only_if_the_operator_named_it(vocabulary):
    compiler = Compiler(vocabulary, lambda _: "could not be loaded")
    assert compiler.compile(Constraint("regex", "a")).engine == "cursor"
    with pytest.raises(EngineUnavailableError, match="xgrammar, which could not be loaded"):
        compiler.compile(Constraint("regex", "a"), only_engine="xgrammar")


def test_the_manual_shows_the_table():
    manual = Path(__file__).parents[3].joinpath("docs/constraints.md").read_text(encoding="utf-8")
    for engines in CAPABILITIES.values():
        assert f"| {', '.join(engines)} |" in manual
