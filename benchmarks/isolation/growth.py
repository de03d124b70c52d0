"""Bodies in which one list, string or number has been grown to its limit or past it, valid or not.

They are made from the routes' own models, so a new field is covered as soon as it exists.
"""

import json
import random
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from castwell.app.api import limits, native
from castwell.app.http.openai import chat, completions, responses

BODY_BYTES = 8 << 20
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
    "/grammars/check": (native.CheckRequest, {"regex": "[a-z0-9 ]*"}),
    "/v1/chat/completions": (chat.ChatRequest, {"messages": HELLO, **SHORT}),
    "/v1/completions": (completions.CompletionRequest, {"prompt": "x", **SHORT}),
    "/v1/responses": (responses.ResponsesRequest, {"input": "x", **SHORT}),
}
# A body may have only one of each of these.
RIVALS = [{"prompt", "messages"}, {"schema", "regex", "grammar", "name", "choices"}]
SMALLEST = {"string": "a", "integer": 1, "number": 1, "boolean": True, "null": None}
HUGE_NUMBERS = [2**63, 2**64, -(2**64), 10**400, 1e308]
ALPHABETS = ["a", "ab c", "1 ", 'é😀"\\\n', "(", "[{,"]
NESTED = "nested here"


class Growth(NamedTuple):
    label: str
    make: Callable[[], Any]
    must_fail: bool = False


class Case(NamedTuple):
    route: str
    label: str
    body: Callable[[], bytes]
    must_fail: bool


class _Grower:
    def __init__(self, definitions, rng):
        self._definitions = definitions
        self._rng = rng

    def _resolved(self, schema):
        return self._definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema

    def smallest(self, schema, number=0):
        """Different numbers give different strings."""
        schema = self._resolved(schema)
        if "anyOf" in schema:
            return self.smallest(schema["anyOf"][0], number)
        if "const" in schema or "enum" in schema:
            return schema.get("const", schema.get("enum", [None])[-1])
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
        found = [
            Growth(
                "unknown fields",
                lambda: base | dict.fromkeys(map(str, range(limits.VALUES - 99)), 1),
            )
        ]
        for name, field in schema["properties"].items():
            found += _inside(
                name, lambda value, name=name: base | {name: value}, self.growths(field)
            )
        return found

    def _list(self, schema):
        most, item = schema["maxItems"], schema["items"]  # every list must have a limit

        def valid(count):
            return [self.smallest(item, number) for number in range(count)]

        found = [
            Growth("full", partial(valid, most)),
            Growth("one too many", partial(valid, most + 1), True),
        ]
        for count in (most, limits.VALUES // 2 - 99, BODY_BYTES // 4):
            found.append(Growth(f"{count} bad items", lambda count=count: [[]] * count, count > 0))
        return found + _inside("0", lambda value: [value], self.growths(item))

    def _dict(self, schema):
        most, item = schema.get("maxProperties"), schema["additionalProperties"]
        item = {} if item is True else item

        def filled(count, value):
            return dict.fromkeys(map(str, range(count)), value)

        found = [
            Growth("full", partial(filled, most or limits.VALUES // 2 - 99, self.smallest(item))),
            Growth("far too many", partial(filled, limits.VALUES + 1, self.smallest(item)), True),
            Growth("bad items", partial(filled, limits.VALUES // 2 - 99, [])),
            Growth("long key", lambda: {"1" * (BODY_BYTES - 999): self.smallest(item)}),
        ]
        if most:
            found.append(
                Growth("one too many", partial(filled, most + 1, self.smallest(item)), True)
            )
        return found + _inside("0", lambda value: {"0": value}, self.growths(item))

    def _string(self, schema):
        def text(alphabet, size):
            return (alphabet * size)[:size]

        alphabet = self._rng.choice(ALPHABETS)
        widest = len(json.dumps(alphabet).encode()) - 2
        if "maxLength" in schema:
            most = schema["maxLength"]
            found = [Growth("full", partial(text, alphabet, most))]
            found.append(Growth("one too long", partial(text, alphabet, most + 1), True))
        else:
            found = [Growth("long", partial(text, alphabet, int(10 ** self._rng.uniform(3, 6.3))))]
        found.append(
            Growth(
                "fills the body",
                partial(text, alphabet, (BODY_BYTES - 999) // widest * len(alphabet)),
            )
        )
        if "contentMediaType" in schema:
            found += [
                Growth(g.label, lambda g=g: _encoded(g.make()).decode(), g.must_fail)
                for g in self._anything()
            ]
        return found

    def _number(self, schema):
        found = [
            Growth(f"{number:.3g}"[:9], lambda number=number: number) for number in HUGE_NUMBERS[:3]
        ]
        found.append(Growth("huge", partial(self._rng.choice, HUGE_NUMBERS)))
        for bound, step in (("maximum", 1), ("minimum", -1)):
            if bound in schema:
                found.append(Growth(bound, lambda bound=bound: schema[bound]))
                found.append(
                    Growth(
                        f"past the {bound}", lambda value=schema[bound] + 4096 * step: value, True
                    )
                )
        return found

    def _anything(self):
        keys = limits.VALUES // 3 - 99
        return [
            Growth("huge number", lambda: {"const": self._rng.choice(HUGE_NUMBERS)}),
            Growth("long list", lambda: {"enum": list(range(limits.VALUES - 99))}),
            Growth("too long a list", lambda: {"enum": [[]] * (BODY_BYTES // 6)}, True),
            Growth("many keys", lambda: {"properties": {str(key): {} for key in range(keys)}}),
            Growth("long string", lambda: {"const": "a" * (BODY_BYTES - 999)}),
            Growth("deep", lambda: f"{NESTED} {self._rng.randrange(150, 1000)}"),
            Growth("too deep", lambda: f"{NESTED} 100000", True),
        ]


def _inside(step, wrap, growths):
    return [Growth(f"{step}: {g.label}", lambda g=g: wrap(g.make()), g.must_fail) for g in growths]


def _encoded(value):
    """`json` cannot write deep nesting, so that is put in afterwards."""
    before, found, after = json.dumps(value, separators=(",", ":")).partition(f'"{NESTED} ')
    if not found:
        return before.encode()
    depth, _, after = after.partition('"')
    return (before + '{"not":' * int(depth) + "{}" + "}" * int(depth) + after).encode()


def _body(base, growth):
    grown = growth.make()
    ousted = {name for rivals in RIVALS if rivals & grown.keys() for name in rivals}
    return _encoded({name: value for name, value in base.items() if name not in ousted} | grown)


def cases(seed):
    rng = random.Random(seed)
    found = []
    for route, (model, base) in ROUTES.items():
        schema = model.model_json_schema() | {"required": []}
        for growth in _Grower(schema.get("$defs", {}), rng).growths(schema):
            found.append(Case(route, growth.label, partial(_body, base, growth), growth.must_fail))
    rng.shuffle(found)
    return found
