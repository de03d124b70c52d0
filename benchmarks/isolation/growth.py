"""Bodies in which one list, string or number has been grown to its limit or past it, valid or not.

They are made from the routes' own models, so a new field is covered as soon as it exists.
Some take megabytes, so each is built only when it is sent.
"""

import json
import random
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from castwell.app.api import extract, limits, native
from castwell.app.http import tokenize
from castwell.app.http.anthropic.request import MessagesRequest
from castwell.app.http.openai import chat, completions, decisions, responses

BODY_BYTES = 8 << 20
LONG_TEXT_BYTES = BODY_BYTES - 999  # which leaves enough for the rest of a body
SPARE_VALUES = 99  # likewise
SHORT = {"max_tokens": 4, "on_length": "close"}
HELLO = [{"role": "user", "content": "Hello."}]
ROUTES = {
    "/generate/json": (native.JsonRequest, {"prompt": "x", "schema": {"type": "boolean"}, **SHORT}),
    "/generate/regex": (native.RegexRequest, {"prompt": "x", "regex": "a+", **SHORT}),
    "/generate/grammar": (
        native.GrammarRequest,
        {"prompt": "x", "grammar": 'root ::= "a"+', **SHORT},
    ),
    "/generate/choice": (native.ChoiceRequest, {"prompt": "x", "choices": ["a", "b"], **SHORT}),
    "/generate/json/flag": (native.JsonFields, {"prompt": "x", **SHORT}),
    "/extract": (extract.ExtractRequest, {"text": "x", "schema": {"type": "boolean"}, **SHORT}),
    "/grammars/check": (native.CheckRequest, {"regex": "[a-z0-9 ]*"}),
    "/v1/chat/completions": (chat.ChatRequest, {"messages": HELLO, **SHORT}),
    "/v1/completions": (completions.CompletionRequest, {"prompt": "x", **SHORT}),
    "/v1/responses": (responses.ResponsesRequest, {"input": "x", **SHORT}),
    "/v1/messages": (MessagesRequest, {"messages": HELLO, **SHORT}),
    "/v1/messages/count_tokens": (MessagesRequest, {"messages": HELLO}),
    "/tokenize": (tokenize.TokenizeRequest, {"messages": HELLO}),
    "/detokenize": (tokenize.DetokenizeRequest, {"tokens": [1]}),
    "/v1/decisions": (
        decisions.DecisionRequest,
        {"input": "x", "questions": [{"type": "predicate", "instructions": "x"}]},
    ),
}
# A body may have only one of each of these.
RIVALS = [
    {"prompt", "messages"},
    {"text", "file"},
    {"schema", "regex", "grammar", "name", "choices"},
]
SMALLEST = {"string": "a", "integer": 1, "number": 1, "boolean": True, "null": None}
PAST_64_BITS = [2**63, 2**64, -(2**64)]
HUGE_NUMBERS = [*PAST_64_BITS, 10**400, 1e308]
PAST_BOUND = {"maximum": 4096, "minimum": -4096}
ALPHABETS = ["a", "ab c", "1 ", 'é😀"\\\n', "(", "[{,"]
NESTED = "nested here"  # followed by a depth, a string that `_encode` turns into nested objects


class Growth(NamedTuple):
    """One way to make a value large."""

    label: str
    make: Callable[[], Any]
    must_fail: bool = False

    def wrapped(self, wrap):
        """Return the same growth, with `wrap` applied to its value."""
        return self._replace(make=lambda: wrap(self.make()))

    def inside(self, key, wrap):
        """Return this as a growth of the container that `wrap` makes, and that has it at `key`."""
        return self.wrapped(wrap)._replace(label=f"{key}: {self.label}")


class Case(NamedTuple):
    route: str
    label: str
    body: Callable[[], bytes]
    must_fail: bool


class _Grower:
    """Walks the JSON Schema of a request's model."""

    def __init__(self, definitions, rng):
        self._definitions = definitions
        self._rng = rng

    def _resolved(self, schema):
        if "oneOf" in schema:
            return {"anyOf": schema["oneOf"]}
        if "$ref" not in schema:
            return schema
        _, _, name = schema["$ref"].rpartition("/")
        return self._definitions[name]

    def smallest(self, schema, number=0):
        """Return a small valid value. Different numbers give different strings."""
        schema = self._resolved(schema)
        if "anyOf" in schema:
            return self.smallest(schema["anyOf"][0], number)
        if "const" in schema:
            return schema["const"]
        if "enum" in schema:
            return schema["enum"][-1]
        if "contentMediaType" in schema:
            return "{}"
        if schema.get("type") == "array":
            return [self.smallest(schema["items"])] * schema.get("minItems", 0)
        if schema.get("type") == "string":
            return f"a{number}"
        if schema.get("type") in SMALLEST:
            return SMALLEST[schema["type"]]
        return {
            name: self.smallest(schema["properties"][name], number)
            for name in schema.get("required", ())
        }

    def growths(self, schema):
        schema = self._resolved(schema)
        if "anyOf" in schema:
            return [growth for option in schema["anyOf"] for growth in self.growths(option)]
        if "properties" in schema:
            return self._model(schema)
        match schema.get("type"):
            case "array":
                return self._list(schema)
            case "object":
                return self._dict(schema)
            case "string":
                return self._string(schema)
            case "integer" | "number":
                return self._number(schema)
            case None:
                return self._anything()
        return []

    def _model(self, schema):
        base = self.smallest(schema)

        def with_field(name, value):
            return base | {name: value}

        unknown_count = limits.VALUES - SPARE_VALUES
        found = [Growth("unknown fields", lambda: base | _numbered_dict(unknown_count, 1))]
        for name, field in schema["properties"].items():
            for growth in self.growths(field):
                found.append(growth.inside(name, partial(with_field, name)))
        return found

    def _list(self, schema):
        max_items = schema["maxItems"]  # every list must have a limit
        item = schema["items"]

        def valid_items(count):
            return [self.smallest(item, number) for number in range(count)]

        def bad_items(count):
            return [[]] * count

        found = [
            Growth("full", partial(valid_items, max_items)),
            Growth("one too many", partial(valid_items, max_items + 1), must_fail=True),
        ]
        for count in (max_items, limits.VALUES // 2 - SPARE_VALUES, BODY_BYTES // 4):
            make = partial(bad_items, count)
            found.append(Growth(f"{count} bad items", make, must_fail=count > 0))
        for growth in self.growths(item):
            found.append(growth.inside("0", lambda value: [value]))
        return found

    def _dict(self, schema):
        max_keys = schema.get("maxProperties")
        item = schema["additionalProperties"]
        if item is True:
            item = {}
        valid_items = partial(_numbered_dict, value=self.smallest(item))
        many = limits.VALUES // 2 - SPARE_VALUES

        found = [
            Growth("full", partial(valid_items, max_keys or many)),
            Growth("far too many", partial(valid_items, limits.VALUES + 1), must_fail=True),
            Growth("bad items", partial(_numbered_dict, many, [])),
            Growth("long key", lambda: {"1" * LONG_TEXT_BYTES: self.smallest(item)}),
        ]
        if max_keys:
            found.append(Growth("one too many", partial(valid_items, max_keys + 1), must_fail=True))
        for growth in self.growths(item):
            found.append(growth.inside("0", lambda value: {"0": value}))
        return found

    def _string(self, schema):
        alphabet = self._rng.choice(ALPHABETS)

        def text(length):
            return (alphabet * length)[:length]

        if "maxLength" in schema:
            found = [
                Growth("full", partial(text, schema["maxLength"])),
                Growth("one too long", partial(text, schema["maxLength"] + 1), must_fail=True),
            ]
        else:
            length = int(10 ** self._rng.uniform(3, 6.3))  # from a thousand to two million
            found = [Growth("long", partial(text, length))]

        alphabet_bytes = len(json.dumps(alphabet)) - len('""')
        filling_length = LONG_TEXT_BYTES // alphabet_bytes * len(alphabet)
        found.append(Growth("fills the body", partial(text, filling_length)))
        if "contentMediaType" in schema:  # the string holds JSON
            found += [growth.wrapped(_encode) for growth in self._anything()]
        return found

    def _number(self, schema):
        found = [_constant(f"{number:.3g}", number) for number in PAST_64_BITS]
        found.append(Growth("huge", partial(self._rng.choice, HUGE_NUMBERS)))
        for bound, excess in PAST_BOUND.items():
            if bound in schema:
                found.append(_constant(bound, schema[bound]))
                found.append(_constant(f"past the {bound}", schema[bound] + excess, must_fail=True))
        return found

    def _anything(self):
        keys = limits.VALUES // 3 - SPARE_VALUES
        return [
            Growth("huge number", lambda: {"const": self._rng.choice(HUGE_NUMBERS)}),
            Growth("long list", lambda: {"enum": list(range(limits.VALUES - SPARE_VALUES))}),
            Growth("too long a list", lambda: {"enum": [[]] * (BODY_BYTES // 6)}, must_fail=True),
            Growth("many keys", lambda: {"properties": {str(key): {} for key in range(keys)}}),
            Growth("long string", lambda: {"const": "a" * LONG_TEXT_BYTES}),
            Growth("deep", lambda: f"{NESTED} {self._rng.randrange(150, 1000)}"),
            Growth("too deep", lambda: f"{NESTED} 100000", must_fail=True),
        ]


def _constant(label, value, must_fail=False):
    return Growth(label, lambda: value, must_fail)


def _numbered_dict(count, value):
    return dict.fromkeys(map(str, range(count)), value)


def _encode(value):
    """`json` cannot write deep nesting, so that is put in afterwards."""
    text = json.dumps(value, separators=(",", ":"))
    before, marker, rest = text.partition(f'"{NESTED} ')
    if not marker:
        return text
    digits, _, after = rest.partition('"')
    depth = int(digits)
    return before + '{"not":' * depth + "{}" + "}" * depth + after


def _body(base, growth):
    grown = growth.make()
    displaced = set()
    for rivals in RIVALS:
        if not rivals.isdisjoint(grown):
            displaced |= rivals
    kept = {name: value for name, value in base.items() if name not in displaced}
    return _encode(kept | grown).encode()


def cases(seed):
    rng = random.Random(seed)
    found = []
    for route, (model, base) in ROUTES.items():
        schema = model.model_json_schema() | {"required": []}
        for growth in _Grower(schema.get("$defs", {}), rng).growths(schema):
            if route == "/extract" and growth.label.startswith("text:") and not growth.must_fail:
                continue  # it would be read to its end, which takes hours
            found.append(Case(route, growth.label, partial(_body, base, growth), growth.must_fail))
    rng.shuffle(found)
    return found
