"""Our parsers, automata and rewriting, held against independent judges on seeded random input."""

import itertools
import json
import os
import random
import re
from contextlib import suppress
from fractions import Fraction
from unittest.mock import Mock

import jsonschema_rs
import pytest

from castwell.grammars.constraint import Constraint, ConstraintError, UnsatisfiableError
from castwell.grammars.forms.parsing import parse
from castwell.grammars.forms.regex import RegexForm
from castwell.grammars.forms.schema import formats, lazy, numbers
from castwell.grammars.forms.schema.cursor import JsonCursor
from castwell.grammars.forms.schema.document import Document
from castwell.grammars.forms.schema.form import JsonForm
from tests.grammars import samples
from tests.grammars.samples import accepts, wander

SEEDS = range(int(os.environ.get("PROPERTY_SEEDS", "6")))


def all_texts(alphabet, max_length):
    texts = []
    for length in range(max_length + 1):
        texts += map("".join, itertools.product(alphabet, repeat=length))
    return texts


def search_gave_up(schema):
    """Whether a variant with checks was dropped, because no text that passes them was found."""
    graph = lazy.LazyGraph(Document(json.dumps(schema)), extra_keys=True)
    for node, _ in enumerate(graph.builder.terms):  # grows as nodes are built
        made = [variant for variant in graph.builder.variants(node) if not variant.is_certain]
        if len(made) > len([variant for variant in graph[node].live if not variant.is_certain]):
            return True
    return False


@pytest.mark.parametrize("seed", SEEDS)
def test_a_rewritten_schema_means_what_jsonschema_rs_says(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(lazy, "_EFFORT_AHEAD", 0)
    rng = random.Random(seed)
    for _ in range(80):
        schema = samples.schema(rng)
        is_valid = jsonschema_rs.validator_for(schema).is_valid
        values = [samples.value(rng) for _ in range(40)]
        try:
            form = JsonForm(json.dumps(schema), extra_keys=True)
        except UnsatisfiableError:
            assert not any(map(is_valid, values)) or search_gave_up(schema), schema
            continue
        for node in list(form.graph.values()):
            for variant in node.live:
                start = JsonCursor(form.graph, variant.node, only_variant=variant)
                assert start.advance(variant.shortest).is_accepting, schema
        for value in values:
            if any(accepts(form, text) for text in samples.spellings(value)):
                assert is_valid(value), (schema, value)
            else:
                assert not is_valid(value) or search_gave_up(schema), (schema, value)
        for walked in (form, JsonForm(json.dumps(schema), extra_keys=False)):
            for steps in (0, 2, 5, 12, 30):
                text = wander(walked, rng, steps)
                assert text is None or walked.fault(text) is None, (schema, text)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_regex_means_what_python_says(seed):
    rng = random.Random(seed)
    texts = all_texts("abA \n", max_length=4)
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
            text = wander(form, rng, steps)
            assert re.fullmatch(pattern, text), (pattern, text)


def random_rules(rng):
    """Return three rules, each with three productions, which are lists of symbols."""
    names = ["root", "x", "y"]
    symbols = [*names, "a", "b"]
    return {name: [rng.choices(symbols, k=rng.randrange(4)) for _ in range(3)] for name in names}


def as_gbnf(rules):
    spellings = {"a": '"a"', "b": '"b"'} | {name: name for name in rules}
    lines = []
    for name, productions in rules.items():
        choices = [" ".join(map(spellings.get, production)) for production in productions]
        lines.append(f"{name} ::= {' | '.join(choices)}")
    return "\n".join(lines)


def derived_texts(rules, texts):
    """Return those of `texts` that the root derives, by applying rules until nothing is new."""
    derived = {"a": {"a"}, "b": {"b"}} | {name: set() for name in rules}
    before = None
    while derived != before:
        before = dict(derived)
        for name, productions in rules.items():
            for production in productions:
                joined = {""}
                for symbol in production:
                    joined = {left + right for left in joined for right in derived[symbol]} & texts
                derived[name] = derived[name] | joined
    return derived["root"]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_grammar_has_the_texts_that_its_rules_derive(seed):
    rng = random.Random(seed)
    texts = set(all_texts("ab", max_length=5))
    for _ in range(60):
        rules = random_rules(rng)
        derived = derived_texts(rules, texts)
        source = as_gbnf(rules)
        try:
            form = parse(Constraint("grammar", source))
        except UnsatisfiableError:
            assert not derived, source
            continue
        assert {text for text in texts if accepts(form, text)} == derived, source
        for prefix in {text[:2] for text in derived}:
            min_length = min(len(text) for text in derived if text.startswith(prefix))
            ending = form.start().advance(prefix.encode()).ending()
            assert len(prefix) + len(ending) == min_length, source


NUMBER_BOUNDS = [0, 1, -1, 7, 0.1, -0.75, 99.99, 1000, 1e-7, -250, 10**22]


def random_number_schema(rng):
    schema = {"type": rng.choice(["integer", "number"])}
    for keyword in rng.sample([*samples.BOUNDS, "multipleOf"], 2):
        if keyword == "multipleOf":
            schema[keyword] = rng.choice([3, 0.01, 0.25, 1.5, 100])
        else:
            schema[keyword] = rng.choice(NUMBER_BOUNDS)
    return schema


def without_exponent(number):
    if number == int(number):
        return str(int(number))
    return f"{number:.7f}".rstrip("0")


@pytest.mark.parametrize("seed", SEEDS)
def test_numbers_are_judged_digit_by_digit(seed):
    rng = random.Random(seed)
    for _ in range(40):
        schema = random_number_schema(rng)
        is_valid = jsonschema_rs.validator_for(schema).is_valid
        integers = [rng.randrange(-300, 1100) for _ in range(20)]
        hundredths = [float(Fraction(rng.randrange(-300, 10100), 100)) for _ in range(20)]
        texts = [without_exponent(number) for number in NUMBER_BOUNDS + integers + hundredths]
        valid = [text for text in texts if is_valid(json.loads(text))]
        try:
            form = JsonForm(json.dumps(schema), extra_keys=False)
        except UnsatisfiableError:
            assert not valid, schema
            continue
        assert [text for text in texts if accepts(form, text)] == valid, schema
        for steps in (1, 2, 3, 6, 25):
            text = wander(form, rng, steps)
            assert is_valid(json.loads(text)), (schema, text)


@pytest.mark.parametrize("step", [1, 0.5])
def test_a_digit_that_leaves_a_float_no_fraction_is_refused_after_few_tries(monkeypatch, step):
    form = JsonForm(json.dumps({"type": "number", "not": {"multipleOf": step}}), extra_keys=False)
    assert accepts(form, "560000000000000.25")
    cursor = form.start().advance(b"560000000000000")
    allows = Mock(wraps=numbers._allows)
    monkeypatch.setattr(numbers, "_allows", allows)
    assert cursor.advance(b"7") is None
    assert 0 < allows.call_count < 200


@pytest.mark.parametrize("name", formats.PATTERNS)
def test_a_format_gives_only_strings_that_the_validator_accepts(name):
    rng = random.Random(name)
    form = JsonForm(json.dumps({"type": "string", "format": name}), extra_keys=False)
    walks = [wander(form, rng, rng.randrange(40)) for _ in range(12 * len(SEEDS))]
    texts = [text for text in walks if text]
    assert texts
    assert [text for text in texts if form.fault(text)] == []


REGEX = r"(?i)^(?P<x>[^\d-]{1,3}|\p{Lu}\u00e9)+?\b(?<!a)\.$"
GBNF = 'root ::= (item "," | [^a-c\\n]{1,2})* "\\u00e9" # note\nitem ::= . | root?'
LARK = '?start: item ("," item)*\nitem: /[a-c]+/i | INT ~ 1..2\n%import common.INT\n%ignore " "'
SCHEMA = (
    '{"$defs":{"a":{"enum":[1,"x"]}},"items":[{"$ref":"#/$defs/a"}],"pattern":"a+","minItems":1}'
)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("kind", "source"), [("regex", REGEX), ("grammar", GBNF), ("grammar", LARK), ("json", SCHEMA)]
)
def test_a_damaged_constraint_works_or_is_refused_in_our_own_words(kind, source, seed):
    rng = random.Random(seed)
    parsed = 0
    for _ in range(60):
        start = rng.randrange(len(source))
        inserted = "".join(rng.choices(source, k=rng.randrange(3)))
        end = start + rng.randrange(3)
        damaged = source[:start] + inserted + source[end:]
        with suppress(ConstraintError):
            form = parse(Constraint(kind, damaged))
            text = wander(form, rng, 5)
            assert text is None or form.fault(text) is None, damaged
            parsed += 1
    assert parsed
