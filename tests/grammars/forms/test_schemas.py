"""What single keywords and dialects mean, on documents that engines are known to misjudge."""

import itertools
import json
import operator
from decimal import Decimal
from urllib.parse import quote

import pytest

from castwell.grammars.constraint import ConstraintError, TooComplexError, UnsatisfiableError
from castwell.grammars.forms.schema.form import JsonForm
from tests.grammars.samples import accepts
from tests.support import record

DRAFT4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
STRING = {"type": "string"}
INTEGER = {"type": "integer"}


def form_of(schema, extra_keys=False):
    return JsonForm(json.dumps(schema), extra_keys)


@pytest.mark.parametrize(
    ("schema", "allowed", "refused"),
    [
        # Numbers
        (INTEGER, ["2", "-7"], ["2.0", "2e0", "02", " 2"]),
        ({"type": "integer", "enum": [2.0]}, ["2"], ["2.0"]),
        ({"type": "number"}, ["1e308", "-0.5E-3"], ["1e999", "1.", "NaN"]),
        ({"multipleOf": 0.01, "exclusiveMaximum": 20}, ["19.99"], ["19.999", "20"]),
        ({"exclusiveMaximum": 1}, ["0.999"], ["0.99999999999999999999"]),
        # Strings
        (
            STRING,
            [r'"\ud83d\ude00"', r'"\u0041\n"', '"😀"'],
            [r'"\ud83d"', r'"\ude00"', '"\n"', r'"\x"'],
        ),
        ({"maxLength": 2}, [r'"\n\ud83d\ude00"', '"éé"'], ['"abc"', '"\t"']),
        ({"pattern": '^.."$'}, [r'"12\""'], ['"12""', '"12"']),
        ({"pattern": "b"}, ['"abc"'], ['"ac"']),
        ({"pattern": r"^\w\d\s$"}, ['"a1 "'], ['"é1 "', '"a٣ "', r'"a1 \n"']),
        ({"pattern": r"^\W$"}, ['"-"', '"→"'], ['"é"']),
        ({"pattern": r"^(?=.*\d)(?!.*x)\p{Ll}.{2}$"}, ['"é1a"'], ['"abc"', '"a1x"', '"A1a"']),
        (
            {"format": "date"},
            ['"2024-02-29"', '"2000-02-29"'],
            ['"2023-02-29"', '"1900-02-29"', '"2023-04-31"'],
        ),
        ({"format": "regex"}, ['"a+"'], ['"(a"']),
        ({"format": "made-up", "x-guidance": {"whitespace_pattern": "x"}}, ['"any"'], ['x"any"']),
        # Objects and arrays
        (
            {"properties": {"a": INTEGER}, "additionalProperties": True},
            ['{"b":"x"}'],
            [r'{"\u0061":"x"}'],
        ),
        ({"type": "object"}, ['{"a":1,"b":1}'], ['{"a":1,"a":1}', r'{"a":1,"\u0061":1}']),
        (
            record(b=INTEGER, a=INTEGER),
            ['{\n  "b": 1,\n  "a": 2\n}'],
            ['{"a":2,"b":1}', '{"b":1,"a":2,"c":3}'],
        ),
        ({"items": INTEGER}, ["[ 1, 2 ]"], ["[1,  2]", "[1,\n\n2]", f"[\n{' ' * 65}1]", "[1,]"]),
        ({"uniqueItems": True}, ["[1,true]"], ["[1,1.0]", '[{"a":1,"b":2},{"b":2,"a":1}]']),
        ({"contains": {"const": "x"}, "maxContains": 1}, ['[1,"x"]'], ["[1]", '["x","x"]']),
        ({"properties": {"a": {}}, "minProperties": 2}, ['{"a":1,"b":2}'], ['{"a":1}']),
        # Dialects, references and logical keywords
        ({**STRING, "nullable": True, "enum": ["a"]}, ["null", '"a"'], ['"b"']),
        (
            {"allOf": [{"$ref": "#/components/n"}], "nullable": True, "components": {"n": INTEGER}},
            ["null", "1"],
            ['""'],
        ),
        ({**DRAFT7, **STRING, "nullable": True}, ['""'], ["null"]),
        ({"minimum": 1, "exclusiveMinimum": True}, ["2"], ["1"]),
        ({**DRAFT4, "minimum": 1, "exclusiveMinimum": True}, ["2"], ["1"]),
        ({**DRAFT7, "items": [STRING], "additionalItems": False}, ['[""]'], ['["",1]', "[1]"]),
        (
            {**DRAFT7, "$ref": "#/definitions/n", "maximum": 1, "definitions": {"n": INTEGER}},
            ["5"],
            ['""'],
        ),
        ({"$ref": "#n", "maximum": 1, "$defs": {"n": {"$anchor": "n", **INTEGER}}}, ["1"], ["5"]),
        ({"oneOf": [{"multipleOf": 2}, {"multipleOf": 3}]}, ["4", "9"], ["6", "5"]),
        # Slips of schema generators
        (
            {"properties": {"a": {**INTEGER, "enum": None}, "b": None}, "required": None},
            ['{"a":1,"b":"x"}', "{}"],
            ['{"a":null}'],
        ),
        ({"pattern": r"^id{d}[\w-.]$"}, ['"id{d}-"', '"id{d}."'], ['"idd-"']),
        ({"patternProperties": {"^{{a}}$": INTEGER}}, ['{"{{a}}":1}'], ['{"{{a}}":""}']),
        ({"const": None, "items": None}, ["null"], ["1"]),
    ],
)
def test_documents(schema, allowed, refused):
    form = form_of(schema)
    assert [text for text in allowed + refused if accepts(form, text)] == allowed


@pytest.mark.parametrize(
    ("required", "allowed", "refused"),
    [
        ("", ["cab", "ba", "cb"], ["aba", "cc"]),
        ("b", ["ba", "bca", "abc"], ["cb", "acb", "a"]),
        ("ac", ["acb", "abc"], ["bac", "ca"]),
    ],
)
def test_a_key_that_was_passed_over_may_come_later(required, allowed, refused):
    form = form_of({"properties": dict.fromkeys("abc", INTEGER), "required": list(required)})

    def has_order(keys):
        return accepts(form, "{" + ",".join(f'"{key}":1' for key in keys) + "}")

    assert list(filter(has_order, allowed + refused)) == allowed


def test_a_key_that_no_properties_list_may_come_anywhere():
    form = form_of({**record(a=INTEGER), "dependentRequired": {"c": ["b"]}})
    for keys in itertools.permutations("abc"):
        assert accepts(form, json.dumps(dict.fromkeys(keys, 1)))
    assert not accepts(form, '{"c":1,"a":1}')


@pytest.mark.parametrize("dialect", [{}, DRAFT4, DRAFT7])
@pytest.mark.parametrize(
    "name", ["Box<string>", "Größe", 'Def<("a"|b[]), {c}>', "100%", "a%20b", "a/b", "a~b", "C#"]
)
def test_a_reference_may_spell_a_name_as_it_is(dialect, name):
    definitions = {
        name: {"type": "array", "uniqueItems": True, "not": {"items": {"format": "date"}}}
    }
    escaped = quote(name.replace("~", "~0").replace("/", "~1"))
    for spelling in (name, escaped):
        inner = {"$ref": f"#/definitions/{spelling}"}
        form = form_of({**dialect, **record(a=inner), "definitions": definitions})
        assert accepts(form, '{"a":["x"]}')
        assert form.fault('{"a":["x"]}') is None
        assert not accepts(form, '{"a":["2024-03-14"]}')
        assert form.fault('{"a":1}')


def test_a_type_whose_every_value_fails_a_late_check_is_never_begun():
    null = {"$dynamicAnchor": "a", "type": "null"}
    scopes = {
        "outer": {"$id": "outer", "$ref": "inner", "$defs": {"a": null}},
        "inner": {"$id": "inner", "$dynamicRef": "#a", "$defs": {"a": {"$dynamicAnchor": "a"}}},
    }
    form = form_of({"$id": "https://example.com/root", "$ref": "outer", "$defs": scopes})
    assert accepts(form, "null")
    assert not form.start().advance(b"1")


def test_many_patterns_that_search_for_words_do_not_multiply():
    words = ["create", "delete", "grant", "revoke", "rename", "import", "export", "enable", "clone"]
    form = form_of({"patternProperties": dict.fromkeys(words, INTEGER)})
    assert accepts(form, '{"cloneAll":1,"to_delete":2,"other":""}')
    assert not accepts(form, '{"create_clone":""}')


def test_dependencies_may_mix_lists_and_subschemas():
    dependencies = {"a": {"required": ["b"]}, "b": ["c"]}
    form = form_of({**DRAFT7, "$id": "https://example.com/a", "dependencies": dependencies})
    assert accepts(form, '{"a":1,"b":1,"c":1}')
    assert not accepts(form, '{"a":1,"b":1}')


def test_a_dynamic_reference_takes_the_anchor_of_the_root():
    base = {"$id": "base", "$defs": {"any": {"$dynamicAnchor": "more"}}, "$dynamicRef": "#more"}
    base |= {"properties": {"a": INTEGER}, "unevaluatedProperties": False}
    more = {"$dynamicAnchor": "more", "properties": {"b": STRING}}
    root = {"$id": "https://example.com/root", "$ref": "base"}
    form = form_of({**root, "$defs": {"base": base, "more": more}})
    assert accepts(form, '{"a":1,"b":""}')
    assert not form.start().advance(b'{"a":1,"b":1')


@pytest.mark.parametrize("bound", [1e308, 1e23, 1e300, 2.0**53])
@pytest.mark.parametrize(
    ("keyword", "sign", "compare"),
    [
        ("exclusiveMinimum", 1, operator.gt),
        ("minimum", 1, operator.ge),
        ("exclusiveMaximum", -1, operator.lt),
    ],
)
def test_a_very_large_bound_is_met_however_the_number_is_read(bound, keyword, sign, compare):
    form = form_of({"type": "number", keyword: sign * bound})
    text = form.start().ending().decode()
    assert form.fault(text) is None
    assert compare(int(text), sign * bound)
    assert compare(float(text), sign * bound)
    assert compare(Decimal(text), Decimal(repr(sign * bound)))


def tagged(tag, **properties):
    """As pydantic writes a model whose tag has a default."""
    return record(**properties) | {"properties": {"kind": {"const": tag}, **properties}}


def test_a_branch_of_a_union_takes_no_key_that_only_another_lists():
    union = {"oneOf": [tagged("cat", lives=INTEGER), tagged("dog", trick=STRING)]}
    own = ['{"kind":"cat","lives":9}', '{"lives":9}', '{"trick":"sit","kind":"dog"}']
    mixed = ['{"kind":"cat","lives":9,"trick":1}', '{"trick":"sit","lives":"9"}']
    assert [text for text in own + mixed if accepts(form_of(union), text)] == own
    assert all(accepts(form_of(union, extra_keys=True), text) for text in own + mixed)

    lives = {"properties": {"lives": INTEGER}}
    nested = {"oneOf": [tagged("cat", pet=lives), tagged("dog", pet=record(trick=STRING))]}
    assert accepts(form_of(nested), '{"kind":"dog","pet":{"trick":"sit"}}')
    assert not accepts(form_of(nested), '{"pet":{"trick":"sit","lives":"9"}}')


def test_a_key_that_a_condition_tests_may_also_fail_it():
    condition = {"if": {"properties": {"b": {"const": 1}}}, "then": {"required": ["a"]}}
    assert accepts(form_of({"properties": {"a": INTEGER}, **condition}), '{"b":2}')


def test_extra_keys_opens_an_object_that_is_silent_on_them():
    text = '{"a":1,"b":2}'
    silent = record(a=INTEGER)
    closed = silent | {"additionalProperties": False}
    assert accepts(form_of(silent, extra_keys=True), text)
    assert not accepts(form_of(closed, extra_keys=True), text)


@pytest.mark.parametrize(
    ("schema", "prefix"),
    [
        ({"type": "integer", "maximum": 31}, "32"),
        ({"type": "integer", "multipleOf": 25, "maximum": 99}, "3"),
        ({"format": "date"}, '"2023-02-3'),
        ({"pattern": "^a+b$", "maxLength": 3}, '"aaa'),
        ({"uniqueItems": True}, '["a","a"'),
        ({"contains": INTEGER, "maxItems": 2}, '["a","'),
    ],
)
def test_a_byte_is_refused_as_soon_as_it_cannot_lead_anywhere(schema, prefix):
    start = form_of(schema).start()
    assert start.advance(prefix[:-1].encode())
    assert not start.advance(prefix.encode())


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array", "items": INTEGER, "uniqueItems": True, "minItems": 150},
        {"type": "array", "items": record(id=STRING), "uniqueItems": True, "minItems": 5},
        {"type": "object", "propertyNames": {"pattern": "^[A-Z]{3}$"}, "minProperties": 40},
        {
            "type": "array",
            "allOf": [{"contains": record(a={"const": "blue"})}, {"contains": {"const": 5}}],
        },
        {
            "type": "array",
            "items": STRING,
            "uniqueItems": True,
            "allOf": [
                {"contains": {"const": f"{kind}Credential"}} for kind in ("Any", "Age", "Id")
            ],
        },
    ],
)
def test_a_text_is_found_where_the_cheapest_fails_a_check(schema):
    form = form_of(schema)
    assert form.fault(form.start().ending().decode()) is None


def chain(length, link):
    """Return a schema of `length` definitions, each a `link` around a reference to the next."""
    definitions = {f"n{index}": link({"$ref": f"#/$defs/n{index + 1}"}) for index in range(length)}
    return {"$defs": {**definitions, f"n{length}": INTEGER}, "$ref": "#/$defs/n0"}


@pytest.mark.parametrize(
    ("schema", "error", "words"),
    [
        (
            record(a={"type": "float"}),
            ConstraintError,
            "#/properties/a/type.*float.*number, integer",
        ),
        ({"type": ["null", "strng"]}, ConstraintError, '#/type/1: "strng" is not a type'),
        ({**DRAFT7, "items": {"minimum": "1"}}, ConstraintError, '#/items/minimum: .*"number"$'),
        (
            record(a={"$ref": "https://example.com/a"}),
            ConstraintError,
            "#/properties/a/.ref.*nothing is fetched",
        ),
        (
            record(a={"pattern": r"(a)\1"}),
            ConstraintError,
            "#/properties/a/pattern.*back-reference",
        ),
        ({"allOf": [{"$ref": "#"}]}, ConstraintError, "leads straight back"),
        (
            record(a=record(b={**INTEGER, "minimum": 2, "maximum": 1})),
            UnsatisfiableError,
            "properties/b.*`maximum`",
        ),
        (record(a={"$ref": "#"}), UnsatisfiableError, "without end"),
        (False, UnsatisfiableError, "`false`"),
        (chain(5000, lambda ref: ref), TooComplexError, "references follow"),
        (chain(40, lambda ref: {"allOf": [ref, ref]}), TooComplexError, "subschemas"),
        (
            chain(40, lambda ref: {"anyOf": [{"items": ref}, {"items": ref}]}),
            TooComplexError,
            "subschemas",
        ),
        (
            chain(4, lambda ref: {"type": "array", "items": ref, "minItems": 99}),
            TooComplexError,
            "shortest text",
        ),
    ],
)
def test_refusals_say_where_and_why(schema, error, words):
    with pytest.raises(error, match=words):
        form_of(schema)
