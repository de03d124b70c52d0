"""A constrained string inside a tool call's markup."""

import json
import random

import pytest

from castwell.grammars.constraint import Constraint
from castwell.grammars.cursor import conversions_from, with_conversions
from castwell.grammars.decoding.quoted import QuotedCursor, Quoting
from castwell.grammars.forms.parsing import parse

JSON = Quoting('"', has_escapes=True)
XML = Quoting("\n</parameter>", has_escapes=False)


def start(quoting, regex=r"[\s\S]*"):
    return QuotedCursor.at_start(quoting, parse(Constraint("regex", regex)).start())


def text_of(cursor, written):
    return with_conversions(written, 0, conversions_from(cursor.latest_conversion)).decode()


@pytest.mark.parametrize("quoting", [JSON, XML])
def test_any_text_comes_back_however_it_is_cut_into_tokens(quoting):
    rng = random.Random(0)
    first = start(quoting)
    pieces = [*"a\"'\\/\n\t\0é😀u<", "\n</param"]
    for _ in range(300):
        text = "".join(rng.choices(pieces, k=rng.randrange(9)))
        written = (text + quoting.closing).encode()
        if quoting is JSON:
            written = json.dumps(text, ensure_ascii=rng.random() < 0.5)[1:].encode()
        cursor = first
        offset = 0
        while offset < len(written):
            assert not cursor.must_end
            size = rng.randint(1, 4)
            cursor = cursor.advance(written[offset : offset + size])
            offset += size
        assert cursor.must_end
        assert text_of(cursor, written) == text


def test_the_string_closes_only_where_it_conforms():
    first = start(JSON, r'a"\\d+')
    assert first.advance(b'"') is None
    assert first.advance(b"\\") is None
    assert first.ending() == rb"a\"\\d"
    written = rb'a"\d"}}'
    assert text_of(first.advance(written), written) == r'a"\d'


def test_what_is_held_back_is_dropped_if_the_text_ends_there():
    cursor = start(XML).advance(b"a\n</par")
    assert (cursor.is_accepting, cursor.undecided_from) == (True, 1)
    assert text_of(cursor, b"a\n</par") == "a"
