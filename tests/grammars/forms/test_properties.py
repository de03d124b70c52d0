"""Our parsers, automata and rewriting, held against independent judges on seeded random input."""

import itertools
import json
import os
import random
import re
from contextlib import suppress
from fractions import Fraction

import jsonschema_rs
import pytest

from castwell.grammars.compile.compiler import parse
from castwell.grammars.constraint import Constraint, ConstraintError, UnsatisfiableError
from castwell.grammars.forms.plain_forms import RegexForm
from castwell.grammars.forms.schema import formats, numbers
from castwell.grammars.forms.schema.build import GraphBuilder
from castwell.grammars.forms.schema.document import Document
from castwell.grammars.forms.schema.form import JsonForm
from castwell.grammars.forms.schema.rewrite import Rewriter
from tests.grammars import samples
from tests.grammars.samples import accepts, wander

SEEDS = range(int(os.environ.get("PROPERTY_SEEDS", "6")))


def search_gave_up(schema):
    """Whether some part that has checks was dropped, because no text that passes them was found."""
    built = GraphBuilder(Rewriter(Document(json.dumps(schema))), (), extra_keys=True)
    return any(
        not v.certain and v.shortest is None for variants in built.variants for v in variants
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_a_rewritten_schema_means_what_jsonschema_rs_says(seed):
    rng = random.Random(seed)
    for _ in range(80):
        schema = samples.schema(rng)
        is_valid = jsonschema_rs.validator_for(schema).is_valid
        values = [samples.value(rng) for _ in range(40)]
        try:
            form = JsonForm(json.dumps(schema), extra_keys=True)
        except UnsatisfiableError:
            assert not list(filter(is_valid, values)) or search_gave_up(schema), schema
            continue
        for value in values:
            accepted = any(accepts(form, text) for text in samples.spellings(value))
            assert accepted == is_valid(value) or (not accepted and search_gave_up(schema)), (
                schema,
                value,
            )
        for walked in (form, JsonForm(json.dumps(schema), extra_keys=False)):
            for steps in (0, 2, 5, 12, 30):
                text = wander(walked, rng, steps)
                assert text is None or walked.fault(text) is None, (schema, text)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_regex_means_what_python_says(seed):
    rng = random.Random(seed)
    texts = [
        "".join(letters)
        for size in range(5)
        for letters in itertools.product("abA \n", repeat=size)
    ]
    for _ in range(60):
        pattern = samples.regex(rng)
        matching = list(filter(re.compile(pattern).fullmatch, texts))
        try:
            form = RegexForm(pattern)
        except UnsatisfiableError:
            assert not matching, pattern
            continue
        assert [text for text in texts if accepts(form, text)] == matching, pattern
        for steps in range(6):
            assert re.fullmatch(pattern, text := wander(form, rng, steps)), (pattern, text)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_grammar_has_the_texts_that_its_rules_derive(seed):
    rng = random.Random(seed)
    names, longest = ["root", "x", "y"], 5
    texts = {
        "".join(letters)
        for size in range(longest + 1)
        for letters in itertools.product("ab", repeat=size)
    }
    for _ in range(60):
        rules = {
            name: [rng.choices([*names, "a", "b"], k=rng.randrange(4)) for _ in range(3)]
            for name in names
        }
        derived, before = {"a": {"a"}, "b": {"b"}} | {name: set() for name in names}, None
        while derived != before:
            before = dict(derived)
            for name, option in [(rule, option) for rule in names for option in rules[rule]]:
                joined = {""}
                for symbol in option:
                    joined = {left + right for left in joined for right in derived[symbol]} & texts
                derived[name] = derived[name] | joined
        source = "\n".join(
            f"{name} ::= "
            + " | ".join(
                " ".join(s if s in names else f'"{s}"' for s in option) for option in options
            )
            for name, options in rules.items()
        )
        try:
            form = parse(Constraint("grammar", source))
        except UnsatisfiableError:
            assert not derived["root"], source
            continue
        assert {text for text in texts if accepts(form, text)} == derived["root"], source
        for text in derived["root"]:
            shortest = min(len(other) for other in derived["root"] if other.startswith(text[:2]))
            assert (
                len(text[:2]) + len(form.start().advance(text[:2].encode()).ending()) == shortest
            ), source


@pytest.mark.parametrize("seed", SEEDS)
def test_numbers_are_judged_digit_by_digit(seed):
    rng = random.Random(seed)
    bounds = [0, 1, -1, 7, 0.1, -0.75, 99.99, 1000, 1e-7, -250, 10**22]
    for _ in range(40):
        schema = {"type": rng.choice(["integer", "number"])}
        for keyword in rng.sample(
            ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"], 2
        ):
            schema[keyword] = rng.choice(
                [3, 0.01, 0.25, 1.5, 100] if keyword == "multipleOf" else bounds
            )
        is_valid = jsonschema_rs.validator_for(schema).is_valid
        values = [*bounds, *(rng.randrange(-300, 1100) for _ in range(20))]
        values += [float(Fraction(rng.randrange(-300, 10100), 100)) for _ in range(20)]
        values = [int(value) if value == int(value) else value for value in values]
        try:
            form = JsonForm(json.dumps(schema), extra_keys=False)
        except UnsatisfiableError:
            assert not list(filter(is_valid, values)), schema
            continue
        for value in values:
            text = f"{value:.7f}".rstrip("0") if isinstance(value, float) else str(value)
            assert accepts(form, text) == is_valid(value), (schema, text)
        for steps in (1, 2, 3, 6, 25):
            assert is_valid(json.loads(text := wander(form, rng, steps))), (schema, text)


@pytest.mark.parametrize("step", [1, 0.5])
def test_a_digit_that_leaves_a_float_no_fraction_is_refused_after_few_tries(monkeypatch, step):
    form = JsonForm(json.dumps({"type": "number", "not": {"multipleOf": step}}), extra_keys=False)
    assert accepts(form, "560000000000000.25")
    cursor, tried, allows = form.start().advance(b"560000000000000"), [], numbers._allows
    monkeypatch.setattr(
        numbers, "_allows", lambda *arguments: tried.append(1) or allows(*arguments)
    )
    assert cursor.advance(b"7") is None
    assert 0 < len(tried) < 200


@pytest.mark.parametrize("name", formats.PATTERNS)
def test_a_format_gives_only_strings_that_the_validator_accepts(name):
    rng = random.Random(name)
    form = JsonForm(json.dumps({"type": "string", "format": name}), extra_keys=False)
    texts = list(
        filter(None, (wander(form, rng, rng.randrange(40)) for _ in range(12 * len(SEEDS))))
    )
    assert texts
    assert [text for text in texts if form.fault(text)] == []


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("kind", "source"),
    [
        ("regex", r"(?i)^(?P<x>[^\d-]{1,3}|\p{Lu}\u00e9)+?\b(?<!a)\.$"),
        ("grammar", 'root ::= (item "," | [^a-c\\n]{1,2})* "\\u00e9" # note\nitem ::= . | root?'),
        (
            "grammar",
            '?start: item ("," item)*\nitem: /[a-c]+/i | INT ~ 1..2\n%import common.INT\n%ignore " "',
        ),
        (
            "json",
            '{"$defs":{"a":{"enum":[1,"x"]}},"items":[{"$ref":"#/$defs/a"}],"pattern":"a+","minItems":1}',
        ),
    ],
)
def test_a_damaged_constraint_works_or_is_refused_in_our_own_words(kind, source, seed):
    rng = random.Random(seed)
    parsed = 0
    for _ in range(60):
        start = rng.randrange(len(source))
        damaged = (
            source[:start]
            + "".join(rng.choices(source, k=rng.randrange(3)))
            + source[start + rng.randrange(3) :]
        )
        with suppress(ConstraintError):
            form = parse(Constraint(kind, damaged))
            text = wander(form, rng, 5)
            assert text is None or form.fault(text) is None, damaged
            parsed += 1
    assert parsed
