"""Closing, bans, rollback and loops, with a scripted or random stand-in for the model."""

import json
import random

import numpy as np
import pytest

from castwell.grammars.constraint import (
    BudgetTooSmallError,
    Constraint,
    DeadEndError,
    UnsatisfiableError,
)
from castwell.grammars.cursor import FreeCursor
from castwell.grammars.decoding.bans import Bans
from castwell.grammars.decoding.guide import Guide
from castwell.grammars.forms.schema.cursor import JsonCursor
from tests.grammars import samples
from tests.support import record

STRING = {"type": "string"}
END_TOKEN = 2


def of_schema(schema):
    return Constraint("json", json.dumps(schema))


def decode(guide, preferences):
    """Run to the end, and check on the way that settled text is never taken back."""
    settled = b""
    while not guide.is_finished:
        has_moved = any(guide.is_stuck or guide.offer(int(token)) for token in preferences(guide))
        if not has_moved or guide.is_stuck:
            guide.recover()
        assert guide.output.text.startswith(settled)
        settled_length = guide.output.length_after(guide.release.release_safe())
        settled = bytes(guide.output.text[:settled_length])
    return guide.output.text.decode()


def wanting(text, vocabulary):
    """Prefers to write `text`, and otherwise likes short tokens."""

    def preferences(guide):
        if text.encode().startswith(guide.output.text):
            rest = text.encode()[len(guide.output.text) :]
            yield next(iter(vocabulary.encode(rest)), END_TOKEN)
        yield from np.flatnonzero(guide.masks.compute_first_byte_mask())[:300]

    return preferences


def test_closing_always_ends_in_time(compile_constraint, vocabulary):
    rng = random.Random(0)
    numpy_rng = np.random.default_rng(0)

    def at_random(guide):
        return numpy_rng.permutation(np.flatnonzero(guide.masks.compute_mask()))[:200]

    closed = 0
    grammar = Constraint("grammar", 'root ::= "(" root root ")" | [a-zé]+ "!"')
    for _ in range(100):
        schema = of_schema(samples.schema(rng))
        regex = Constraint("regex", samples.regex(rng))
        constraint = rng.choice([schema, schema, schema, regex, grammar])
        try:
            compiled = compile_constraint(constraint)
        except UnsatisfiableError:
            continue
        for spare in (0, 1, 3, 12):
            guide = Guide(compiled, vocabulary, compiled.min_tokens + spare, closing=True)
            text = decode(guide, at_random)
            assert len(guide.output.tokens) <= compiled.min_tokens + spare
            assert compiled.form.fault(text) is None, (constraint, text)
            if guide.was_cut_short:
                closed += 1
    assert closed > 100


def test_closing_keeps_what_fits_and_names_what_it_touched(compile_constraint, vocabulary):
    schema = record(id={"type": "integer"}, note=STRING, done={"type": "boolean"})
    compiled = compile_constraint(of_schema(schema))
    note = "one two three four five six seven eight nine ten eleven twelve"
    text = json.dumps({"id": 7, "note": note, "done": False})
    needed = len(vocabulary.encode(text.encode()))

    roomy = Guide(compiled, vocabulary, needed, closing=True)
    assert decode(roomy, wanting(text, vocabulary)) == text
    assert roomy.was_cut_short is False
    assert roomy.planner.closed_pointers() == []

    tight = Guide(compiled, vocabulary, needed - 8, closing=True)
    value = json.loads(decode(tight, wanting(text, vocabulary)))
    assert value["note"].startswith("one two three four")
    assert tight.was_cut_short is True
    assert tight.planner.closed_pointers() == ["/note", "/done"]


def test_closing_mends_a_lone_number_that_fails_a_late_check(compile_constraint, vocabulary):
    primes = [(2, 3, 5, 7), (11, 13, 17, 19), (23, 29, 31, 37), (41, 43, 47, 53)]
    unions = [{"anyOf": [{"multipleOf": prime} for prime in group]} for group in primes]
    compiled = compile_constraint(of_schema({"type": "integer", "allOf": unions}))
    assert compiled.start.advance(b"506506").ending() == b""  # it fails only the last union
    guide = Guide(compiled, vocabulary, 6, closing=True)
    text = decode(guide, wanting("506506506", vocabulary))
    assert compiled.form.fault(text) is None


def test_min_tokens_is_no_more_than_the_shortest_text_takes(compile_constraint, vocabulary):
    schema = record(title=STRING, tags={"type": "array", "items": STRING, "minItems": 3})
    compiled = compile_constraint(of_schema(schema))
    assert compiled.min_tokens <= len(vocabulary.encode(b'{"title":"","tags":["","",""]}'))
    with pytest.raises(BudgetTooSmallError, match=f"at least {compiled.min_tokens} tokens"):
        Guide(compiled, vocabulary, compiled.min_tokens - 1)


def test_a_dead_end_is_rolled_back(compile_constraint, vocabulary):
    colour = {"enum": ["dark red", "blue"]}
    schema = {"type": "array", "items": colour, "uniqueItems": True, "minItems": 2}
    guide = Guide(compile_constraint(of_schema(schema)), vocabulary, 100)
    text = decode(guide, wanting('["dark red", "dark red"]', vocabulary))
    assert json.loads(text) == ["dark red", "blue"]


@pytest.mark.parametrize("closing", [False, True])
def test_a_bad_word_cannot_be_spelled_in_any_way(compile_constraint, vocabulary, closing):
    compiled = compile_constraint(Constraint("choice", '["a yes", "a long no"]'))
    guide = Guide(compiled, vocabulary, 3, closing, Bans(["yes"]))
    assert decode(guide, wanting("a yes", vocabulary)).startswith("a l")
    with pytest.raises(DeadEndError, match="ban every text"):
        Guide(compiled, vocabulary, 9, closing, Bans(["yes", "no"]))


def test_bans_find_exactly_the_words_that_a_text_completes():
    rng = random.Random(0)

    def random_text(min_length, max_length):
        return "".join(rng.choices("abé", k=rng.randint(min_length, max_length)))

    for _ in range(300):
        words = [random_text(2, 6) for _ in range(rng.randint(1, 12))]
        cursor = Bans(words).guard(FreeCursor())
        text = b""
        for _ in range(20):
            data = random_text(1, 3).encode()
            following = cursor.advance(data)
            assert (following is None) == any(word.encode() in text + data for word in words)
            if following:
                cursor = following
                text += data


def test_closing_goes_around_banned_tokens(compile_constraint, vocabulary):
    banned = frozenset(token for token, data in enumerate(vocabulary.tokens) if b"a" in data)
    compiled = compile_constraint(Constraint("regex", "[a-c]{3}!"))
    guide = Guide(compiled, vocabulary, 4, closing=True, bans=Bans(tokens=banned))
    assert "a" not in decode(guide, lambda _: [])
    assert guide.output.cursor.is_accepting


@pytest.mark.parametrize(
    ("closing", "min_items", "complete"), [(False, 0, False), (True, 0, True), (False, 400, True)]
)
def test_a_loop_ends_early_unless_the_schema_asks_for_it(
    compile_constraint, vocabulary, closing, min_items, complete
):
    schema = {"type": "array", "items": {"type": "integer"}, "minItems": min_items}
    guide = Guide(compile_constraint(of_schema(schema)), vocabulary, 8000, closing)
    decode(guide, wanting(json.dumps([7] * 400), vocabulary))
    assert guide.output.cursor.is_accepting == complete
    assert guide.is_looping == (not min_items)
    assert min_items or len(guide.output.tokens) < 200


LONG_DOCUMENT = {f"field_{index}": f"value {index}" for index in range(300)}


@pytest.mark.parametrize(
    ("extra", "bad_words", "bytes_per_token"),
    [({}, ("zebra",), 10), ({"unevaluatedProperties": False}, (), 300)],
)
def test_a_token_costs_no_more_in_a_long_document(
    compile_constraint, vocabulary, monkeypatch, extra, bad_words, bytes_per_token
):
    schema = record(**dict.fromkeys(LONG_DOCUMENT, STRING)) | extra
    guide = Guide(compile_constraint(of_schema(schema)), vocabulary, 8000, bans=Bans(bad_words))
    bytes_read = []
    advance = JsonCursor.advance

    def counting_advance(cursor, data):
        bytes_read.append(len(data))
        return advance(cursor, data)

    monkeypatch.setattr(JsonCursor, "advance", counting_advance)
    held_back = 0
    for token in vocabulary.encode(json.dumps(LONG_DOCUMENT).encode()):
        assert guide.offer(token)
        held_back = max(held_back, len(guide.output.tokens) - guide.release.release_safe())
    assert sum(bytes_read) < bytes_per_token * len(guide.output.tokens)
    assert held_back < 20


@pytest.mark.parametrize(
    ("items", "make"),
    [
        (STRING, "item {}".format),
        ({"type": "integer"}, int),
        (record(a=STRING), lambda number: {"a": str(number)}),
    ],
)
def test_a_long_list_of_unique_items_is_not_steered_while_it_fits(
    compile_constraint, vocabulary, items, make
):
    schema = {"type": "array", "items": items, "uniqueItems": True, "minItems": 150}
    compiled = compile_constraint(of_schema(schema))
    tokens = vocabulary.encode(json.dumps([make(number) for number in range(150)]).encode())
    guide = Guide(compiled, vocabulary, len(tokens) + 8, closing=True, bans=Bans(["zebra"]))
    assert all(map(guide.offer, tokens))
    assert not guide.was_cut_short


@pytest.mark.parametrize("is_nested", [True, False])
def test_the_last_token_of_a_calls_arguments_may_close_the_call_too(
    compile_constraint, vocabulary, is_nested
):
    compiled = compile_constraint(of_schema(record(years={"type": "integer"})))
    guide = Guide(compiled, vocabulary, 20, is_nested=is_nested)
    assert all(map(guide.offer, vocabulary.encode(b'{"years": 4')))
    (two_braces,) = vocabulary.encode(b"}}")
    assert guide.masks.compute_mask()[two_braces] == is_nested
    assert guide.offer(two_braces) == is_nested
    assert (guide.output.text == b'{"years": 4}') == guide.is_finished == is_nested
