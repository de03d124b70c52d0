"""Structural tags, checked against xgrammar itself."""

import json
import pickle
import random

import pytest
import xgrammar

from castwell.grammars.constraint import Constraint, ConstraintError, TooComplexError
from castwell.grammars.forms.parsing import parse
from tests.grammars.samples import accepts
from tests.grammars.syntax.test_lark import SEEDS, accepted_among, sketch_of, texts_over

DIGIT = {"type": "integer", "minimum": 0, "maximum": 9}
JSON = {"type": "json_schema", "json_schema": DIGIT}
ANY_TEXT = {"type": "any_text"}


def text(value):
    return {"type": "const_string", "value": value}


def tag(begin, content, end):
    return {"type": "tag", "begin": begin, "content": content, "end": end}


def triggered(**options):
    tags = [tag("<f=a>", JSON, "</f>"), tag("<f=b>", text("x"), "</f>")]
    return {"type": "triggered_tags", "triggers": ["<f"], "tags": tags, **options}


def separated(**options):
    tags = [tag("(", JSON, ")")]
    return {"type": "tags_with_separator", "separator": ",", "tags": tags, **options}


def whole(format):
    return {"type": "structural_tag", "format": format}


def form_of(structural_tag):
    return parse(Constraint("structural_tag", json.dumps(structural_tag)))


def xgrammar_parser(format):
    """Return a function that says whether xgrammar accepts a text."""
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo([]), max_threads=1)
    compiled = compiler.compile_structural_tag(json.dumps(whole(format)))

    def parses(text):
        matcher = xgrammar.GrammarMatcher(compiled, terminate_without_stop_token=True)
        return matcher.accept_string(text) and matcher.is_terminated()

    return parses


A = "<f=a>1</f>"
B = "<f=b>x</f>"


@pytest.mark.parametrize(
    ("format", "allowed", "refused"),
    [
        (tag("<a>", JSON, ["</a>", "."]), ["<a>1</a>", "<a>1."], ["<a>10.", "<a>1"]),
        (tag("<a>", ANY_TEXT, "</a>"), ["<a></a>", "<a>é</<\n</a>"], ["<a></a></a>"]),
        ({**ANY_TEXT, "excludes": ["aab", "ba"]}, ["", "aaa", "abb"], ["aaab", "aba"]),
        ({**ANY_TEXT, "excludes": ["ab"], "max_chars": 2}, ["", "éa"], ["ab", "aaa"]),
        ({**ANY_TEXT, "max_chars": 2}, ["éa"], ["aaa"]),
        (triggered(), ["", "a <", f"é<{A} {B}."], ["<f", "<f=c>", "<f=a>x</f>"]),
        (triggered(at_least_one=True), [A, f"{B} {A} "], ["", f" {A}"]),
        (triggered(stop_after_first=True), ["a", f"a{A}"], [f"{A} "]),
        (triggered(at_least_one=True, stop_after_first=True), [A], ["", f" {A}", f"{A} "]),
        (triggered(excludes=["no"]), [f"n{A}o"], [f"{A}no"]),
        (tag("[", triggered(), "]"), [f"[a{A}]"], ["[]]"]),
        (separated(), ["", "(1),(2)"], ["(1),", "(1)(2)"]),
        (separated(at_least_one=True, stop_after_first=True), ["(1)"], ["", "(1),(2)"]),
        ({"type": "dispatch", "rules": [["n=", JSON]]}, ["an=1 n=2"], ["n=a"]),
        ({"type": "dispatch", "rules": [["n=", JSON]], "loop": False}, ["n=1"], ["n=1 "]),
        ({"type": "repeat", "min": 2, "max": 3, "content": text("a")}, ["aaa"], ["a", "aaaa"]),
        ({"type": "regex", "pattern": "^[a-c]{2}$"}, ["ab"], ["ad"]),
        ({"type": "grammar", "grammar": 'root ::= "(" root? ")"'}, ["(())"], ["(()"]),
        (
            tag("<", {"type": "grammar", "syntax": "lark", "grammar": 'start: "a"{2}'}, ">"),
            ["<aa>"],
            ["<a>"],
        ),
        # What would be syntax in a grammar or a regex is text here.
        (tag('"\\\n%json', text("/.*/"), "{0}"), ['"\\\n%json/.*/{0}'], ['"\\\n%json//{0}']),
    ],
)
def test_texts(format, allowed, refused):
    form = pickle.loads(pickle.dumps(form_of(whole(format))))
    assert accepted_among(allowed + refused, form) == allowed
    assert accepted_among(allowed, sketch_of(form)) == allowed
    assert list(filter(xgrammar_parser(format), allowed + refused)) == allowed


@pytest.mark.parametrize("schema", [DIGIT, json.dumps(DIGIT)])
def test_the_legacy_shape_is_triggered_tags(schema):
    structures = [{"begin": "<f=a>", "schema": schema, "end": "</f>"}]
    form = form_of({"structures": structures, "triggers": ["<f"], "format": None})
    assert accepted_among(["a", f"a{A}{A}b", "<f=a>10</f>", "<f"], form) == ["a", f"a{A}{A}b"]


def test_the_sketch_knows_a_tag_from_free_text():
    assert accepted_among(
        [f"a{A}", "a<f=c>", "<f=a>x"], sketch_of(form_of(whole(triggered())))
    ) == [f"a{A}"]


def test_a_member_that_is_null_is_absent():
    assert accepts(form_of(whole(triggered(at_least_one=None, excludes=None))), "a")


@pytest.mark.parametrize(
    ("format", "message"),
    [
        (None, "at #: it needs a `format`"),
        ({"type": "tags"}, "at #/format/type: there is no format `tags`; there are any_text, "),
        (tag("<", {"type": "any_tokens"}, ">"), "#/format/content: the format `any_tokens` is not"),
        (tag({"type": "token", "token": 1}, JSON, ">"), "#/format/begin: the format `token`"),
        (tag("<", JSON, [1]), "#/format/end/0: Expected `str`"),
        ({"type": "or", "elements": [JSON, {"type": "regex"}]}, "#/format/elements/1: .*`pattern`"),
        ({"type": "regex", "pattern": "("}, "#/format/pattern: invalid regex"),
        ({"type": "grammar", "grammar": "root ::= x"}, "#/format/grammar: .* rule `x`"),
        ({**JSON, "json_schema": {"type": "strng"}}, "#/format/json_schema: .*strng"),
        ({**JSON, "style": "qwen_xml"}, "#/format/style: "),
        ({**JSON, "excludes": ["a"]}, "#/format/excludes: "),
        ({**JSON, "max_whitespace_cnt": 1}, "#/format/max_whitespace_cnt: "),
        ({**ANY_TEXT, "max_tokens": 5}, "#/format/max_tokens: "),
        (triggered(triggers=["<g"]), "#/format/tags/0/begin: it begins with none"),
        (triggered(triggers=[""]), "#/format/triggers/0: "),
        (triggered(tags=[JSON]), "#/format/tags/0: expected the format `tag`"),
        ({"type": "repeat", "min": 2, "max": 1, "content": JSON}, "#/format/max: "),
    ],
)
def test_refusals(format, message):
    with pytest.raises(ConstraintError, match=message):
        form_of(whole(format))


def test_every_format_that_xgrammar_has_is_known():
    [formats] = xgrammar.structural_tag.Format.__args__
    for format in formats.__args__:
        try:
            form_of(whole({"type": format.model_fields["type"].default}))
        except ConstraintError as error:
            assert "there is no format" not in str(error)  # noqa: PT017


def test_a_tag_past_a_limit_is_too_complex():
    nested = JSON
    for _ in range(201):
        nested = {"type": "optional", "content": nested}
    for format in (nested, {"type": "repeat", "min": 10**9, "max": -1, "content": JSON}):
        with pytest.raises(TooComplexError):
            form_of(whole(format))


def random_format(rng, depth):
    if depth == 0:
        excludes = rng.sample(["ab", "bb", "c"], rng.randrange(3))
        return rng.choice([text("a"), text("b"), text(""), {**ANY_TEXT, "excludes": excludes}])
    one = random_format(rng, depth - 1)
    other = random_format(rng, rng.randrange(depth))
    trigger = rng.choice(["a", "aa", "ab", "aab"])
    tags = [tag(trigger, one, "c"), tag(f"{trigger}b", other, ["c", "cb"])]
    options = {"at_least_one": rng.random() < 0.3, "stop_after_first": rng.random() < 0.3}
    formats = [
        {"type": rng.choice(["sequence", "or"]), "elements": [one, other]},
        {"type": rng.choice(["optional", "plus", "star"]), "content": one},
        {"type": "repeat", "min": rng.randrange(3), "max": rng.choice([2, -1]), "content": one},
        {"type": "triggered_tags", "triggers": [trigger], "tags": tags, **options},
        {"type": "tags_with_separator", "separator": "b", "tags": tags, **options},
        {"type": "dispatch", "rules": [[trigger, one]], "loop": rng.random() < 0.5},
        tags[1],
    ]
    return rng.choice(formats)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_tag_has_the_texts_that_xgrammar_accepts(seed):
    rng = random.Random(seed)
    texts = texts_over("abc", 5)
    for _ in range(3):
        format = random_format(rng, rng.randint(1, 2))
        form = form_of(whole(format))
        accepted = accepted_among(texts, form)
        assert accepted == list(filter(xgrammar_parser(format), texts)), format
        assert accepted_among(accepted, sketch_of(form)) == accepted, format
