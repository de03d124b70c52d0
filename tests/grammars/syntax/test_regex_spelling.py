"""A spelling that regex libraries read differently means one thing, to the validators too."""

import json
import random
import re
import warnings

import jsonschema_rs
import pytest

from castwell.grammars.constraint import Constraint, ConstraintError, UnsatisfiableError
from castwell.grammars.forms.parsing import parse
from castwell.grammars.forms.regex import RegexForm
from castwell.grammars.forms.schema.strings import surely_matches
from castwell.grammars.syntax.regex_spelling import respell_for_validator
from tests.grammars.forms.test_properties import SEEDS
from tests.grammars.samples import accepts, wander

IN_ANY_DIALECT = [
    ("id{d}", "id{d}", "id"),
    ("a{e<=1}", "a{e<=1}", "b"),
    ("{{name}}/a{2}{x}", "{{name}}/aa{x}", "{name}/aa{x}"),
    ("a{}b{1, 2}", "a{}b{1, 2}", "ab"),
    (r"[\w-.]+[.-\d]", "a-.-", "a/"),
    (r"\<a\>\é", "<a>é", "aé"),
    (r"[\ud83d\ude00-\ud83d\ude4f]\x{41}\u{42}\Z", "😃AB", "aAB"),
    (r"(?<$a>x)|(?<$a>y)", "y", "z"),
]


@pytest.mark.parametrize(
    ("pattern", "allowed", "refused"),
    [
        *IN_ANY_DIALECT,
        (r"\N{BULLET}{2}a{,2}", "••a", "••aaa"),
        ("(?x) a # [ \n {d} \\p{L}", "a{d}é", "aé"),
        ("(?#[)a{d}", "a{d}", "a"),
        ("[[:alpha:]_-]+[^[:digit:]]", "a_-é", "a1"),
    ],
)
def test_a_regex(pattern, allowed, refused):
    form = RegexForm(pattern)
    assert [text for text in (allowed, refused) if accepts(form, text)] == [allowed]
    assert form.fault(allowed) is None
    assert form.fault(refused) == "it does not match the regex"


@pytest.mark.parametrize(("pattern", "allowed", "refused"), IN_ANY_DIALECT)
def test_a_pattern_as_jsonschema_rs_gets_it(pattern, allowed, refused):
    anchored = f"^(?:{pattern})$"
    respelled = respell_for_validator(anchored, is_ecma=True)
    for text in (allowed, refused):
        assert jsonschema_rs.is_valid({"pattern": respelled}, text) == (text == allowed)
        assert surely_matches(anchored, text) == (text == allowed)


def test_a_lark_terminal_is_read_as_python_reads_it():
    form = parse(Constraint("grammar", "start: /id{d}[[:alpha:]]/"))
    assert accepts(form, "id{d}a]")
    assert form.fault("id{d}a]") is None
    assert not accepts(form, "id{d}b")


@pytest.mark.parametrize("seed", SEEDS)
def test_respelling_keeps_what_python_makes_of_a_regex(seed):
    rng = random.Random(seed)
    pieces = [*"{{}}[]]^-,12de#<|() \n", "\\", r"\d", r"\w", "(?#", "{1,2}", "{e<=1}"]
    followed = 0
    for _ in range(300):
        pattern = rng.choice(["", "(?x)"]) + "".join(rng.choices(pieces, k=rng.randint(2, 7)))
        try:
            with warnings.catch_warnings(action="ignore"):
                compiled = re.compile(pattern)
        except re.error:
            continue
        try:
            form = RegexForm(pattern)
        except UnsatisfiableError:
            assert "^" in pattern
            continue
        except ConstraintError as error:
            assert "back-reference" in str(error), pattern  # noqa: PT017
            continue
        text = wander(form, rng, 1)
        assert compiled.fullmatch(text), json.dumps([pattern, text])
        assert form.fault(text) is None, json.dumps([pattern, text])
        followed += 1
    assert followed > 50
