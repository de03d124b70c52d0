"""DFAs make their states as texts need them, and give the same answers however few they keep."""

import json
import pickle
import random
import re
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import regex

from castwell.grammars.automata import chars, endings
from castwell.grammars.automata.dfa import BUDGET, Dfa, build_dfa
from castwell.grammars.constraint import TooComplexError, UnsatisfiableError
from castwell.grammars.forms.pattern_reader import PatternReader
from castwell.grammars.forms.reader import ReaderCursor
from castwell.grammars.forms.regex import RegexForm
from castwell.grammars.forms.schema.form import JsonForm
from castwell.grammars.forms.schema.strings import StringReader, Strings
from castwell.grammars.syntax.regex import parse_regex
from tests.grammars.forms.test_properties import SEEDS, all_texts
from tests.grammars.samples import accepts, wander

LABEL = "[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
HOST = rf"^(?=.{{1,253}}\.?$){LABEL}(?:\.{LABEL})*\.?$"
LONGEST_HOST = ".".join(["a" * 63] * 3 + ["b" * 61])
WINDOW = "(a|b)*a(a|b){20}"


def random_regex(rng, depth=3):
    """Unlike `samples.regex`, it has three characters and many counts and look-aheads."""
    if depth == 0:
        return rng.choice(["a", "b", "c", "[ab]", "[bc]", "[abc]", "[abc]", "^", "$"])
    one = random_regex(rng, depth - 1)
    other = random_regex(rng, rng.randrange(depth))
    count = rng.choice(["*", "+", "?", "{2}", "{0,3}", "{1,4}", "{2,}"])
    look = rng.choice([f"(?={one})", f"(?!{one})", f"(?=[abc]*{one})", f"(?={one}$)", "(?<!a)"])
    repeated = f"(?:{one}){count}"
    return rng.choice([one + other, f"(?:{one}|{other})", repeated, repeated + other, look + other])


@pytest.mark.parametrize("seed", SEEDS)
def test_each_prefix_has_the_first_of_the_shortest_endings_that_python_matches(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(BUDGET, "max_bytes", 40_000)
    if seed % 3:
        monkeypatch.setattr(endings, "_LONG_ENDING", seed % 3 - 1)
    rng = random.Random(seed)
    texts = all_texts("abc", max_length=6)  # shortest first, and then plainest
    for _ in range(60):
        pattern = random_regex(rng) + rng.choice(["", "[abc]*", "[ab]{0,4}"])
        min_length = rng.choice([0, 0, 2, 5])
        max_length = rng.choice([4, 6, 6])
        matching = list(filter(re.compile(pattern).fullmatch, texts))
        allowed = [text for text in matching if min_length <= len(text) <= max_length]
        dfa = Dfa(parse_regex(pattern))
        reader = PatternReader(dfa, min_length, max_length)
        assert reader.is_empty == (not allowed), pattern
        used = dfa.used_characters()
        assert all(chars.contains(used, ord(each)) for each in set("".join(matching))), pattern

        for prefix in rng.sample(texts[:121], 40):
            rests = (text[len(prefix) :] for text in allowed if text.startswith(prefix))
            cursor = ReaderCursor(reader).advance(prefix.encode())
            ending = cursor and cursor.ending()
            expected = next(map(str.encode, rests), None)
            assert ending == expected, (pattern, min_length, max_length, prefix)


@pytest.mark.parametrize(
    ("pattern", "allowed", "refused"),
    [
        (HOST, LONGEST_HOST + ".", LONGEST_HOST + "b"),
        (rf"^(?!.{{254}})({LABEL}\.)+[a-z]{{2,63}}$", LONGEST_HOST, LONGEST_HOST + "b"),
        (rf"^(?=.{{1,254}}$)(?=.{{1,64}}@)[\w.]+@{LABEL}(\.{LABEL})+$", "a@b.c", "a" * 65 + "@b.c"),
        (r"^(?=(.*[a-z]){2})(?=(.*[A-Z]){2})(?=.*\d)(?!.*pass).{8,128}$", "abCD1234", "passCD12"),
        (f"^{WINDOW}$", "ba" + "b" * 20, "ab" + "a" * 20),
        (r"^(\S+\s*){1,500}$", "word " * 500, "word " * 501),
        (r"^.{0,5000}$", "é" * 300, "a\n"),
        (r"^\p{L}{1,200}$", "é" * 200, "é" * 201),
    ],
    ids=["host", "domain", "email", "password", "window", "words", "any", "letters"],
)
def test_a_pattern_with_many_states_compiles_after_few(pattern, allowed, refused):
    reader = StringReader(Strings(patterns=frozenset([(pattern, True)])))
    assert reader.ending(reader.start)
    assert len(reader.dfa._states) < 300

    form = JsonForm(json.dumps({"type": "string", "pattern": pattern}), extra_keys=False)
    form = pickle.loads(pickle.dumps(form))
    assert accepts(form, json.dumps(allowed))
    assert not accepts(form, json.dumps(refused))
    rng = random.Random(pattern)
    for steps in (0, 3, 30):
        assert regex.search(pattern, json.loads(wander(form, rng, steps)))


def test_a_long_branch_without_look_arounds_is_finished_without_making_its_states():
    pattern = "^0$|^[a-z]{3000}[.-]$"
    in_regex = PatternReader(build_dfa(parse_regex(pattern)))
    in_schema = StringReader(Strings(patterns=frozenset([(pattern, True)])))
    for reader, quote in ((in_regex, b""), (in_schema, b'"')):
        cursor = ReaderCursor(reader).advance(quote + b"xy")
        assert cursor.ending() == b"a" * 2998 + b"-" + quote
        assert len(reader.dfa._states) < 10


def test_the_states_of_a_long_plain_text_are_made_again_rather_than_pickled():
    form = RegexForm("[0-9]{2000}")
    assert accepts(form, "1" * 2000)
    form = pickle.loads(pickle.dumps(form))
    assert not form._reader.dfa._states
    assert form.start().advance(b"12").ending() == b"0" * 1998
    assert accepts(form, "2" * 2000)


def test_a_host_name_takes_no_character_that_leaves_it_no_room_to_end():
    cursor = RegexForm(HOST).start().advance(LONGEST_HOST[:-2].encode())
    assert cursor.advance(b"-").ending() == b"a"
    assert cursor.advance(b"a-") is None


@pytest.mark.parametrize(
    "schema",
    [
        {"pattern": HOST, "minLength": 255},
        {"pattern": HOST, "not": {"pattern": HOST}},
        {"pattern": f"^{WINDOW}$", "maxLength": 20},
        {"pattern": "^(ab)*$", "minLength": 1001, "maxLength": 1001},
    ],
)
def test_an_unsatisfiable_pattern_with_many_states_is_refused(schema):
    with pytest.raises(UnsatisfiableError):
        JsonForm(json.dumps({"type": "string", **schema}), extra_keys=False)


def test_a_search_that_needs_too_many_states_is_refused(monkeypatch):
    monkeypatch.setattr("castwell.grammars.limits.DFA_STATES", 500)
    with pytest.raises(TooComplexError, match="500 states"):
        RegexForm(f"(?!{WINDOW}$){WINDOW}")


def random_letters(seed, count):
    return "".join(random.Random(seed).choices("ab", k=count))


def test_the_automaton_that_grew_most_forgets_and_memory_stays_bounded(monkeypatch):
    monkeypatch.setattr(BUDGET, "max_bytes", 1 << 20)
    modest = Dfa(parse_regex("a+b"))
    assert modest.matches("aab")
    growing = Dfa(parse_regex(WINDOW))
    tracemalloc.start()
    try:
        assert growing.matches(random_letters(0, 1500) + "a" * 21)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.2 * (1 << 20)
    assert len(modest._states) == 3


class Interrupted(BaseException):
    pass


def test_work_that_is_stopped_at_any_line_leaves_nothing_wrong_behind():
    pattern = "(?=.*c)(?!.*aa)[abc]{2,6}b"

    def outcome(reader):
        return [ReaderCursor(reader).advance(text).ending() for text in (b"", b"a", b"bbab")]

    expected = outcome(PatternReader(build_dfa(parse_regex(pattern)), min_length=5))
    lines_left = 0

    def trace(frame, event, argument):
        nonlocal lines_left
        lines_left -= 1
        if not lines_left and event == "line" and "automata" in frame.f_code.co_filename:
            raise Interrupted
        return trace

    for lines in range(1, 6000, 61):
        reader = PatternReader(Dfa(parse_regex(pattern)), min_length=5)
        lines_left = lines
        previous = sys.gettrace()
        with suppress(Interrupted):
            sys.settrace(trace)
            outcome(reader)
        sys.settrace(previous)
        assert outcome(reader) == expected


def test_threads_share_an_automaton_that_keeps_forgetting(monkeypatch):
    monkeypatch.setattr(BUDGET, "max_bytes", 300_000)
    form = RegexForm(WINDOW)

    def finished(seed):
        text = random_letters(seed, 300).encode()
        return (text + form.start().advance(text).ending()).decode()

    with ThreadPoolExecutor(4) as threads:
        assert all(re.fullmatch(WINDOW, text) for text in threads.map(finished, range(8)))
