"""Seeded random schemas, values, regexes and walks."""

import itertools
import json

from castwell.grammars.search import Fuel, endings

KEYS = ["a", "b", "ab"]
SCALARS = [None, True, False, 0, 1, 2, 6, -3, 0.5, 2.5, "", "a", "ab", "b1", "aaa", 'q"\n', "é"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
PATTERNS = ["^a", "b", "^[a-z]*$", r"\d", "^(?!aa)", "^.$"]
BOUNDS = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
COUNTED = ["Length", "Items", "Properties", "Contains"]
REGEX_CHARACTERS = ["a", "b", "A", ".", "[ab]", "[^a]", r"\w", r"\W", r"\s", "é", r"\n"]
REGEX_ANCHORS = ["^", "$", r"\b", r"\B"]
WALK_BYTES = b'{}[]",:ab01.-e \\u' * 6 + bytes(range(256))  # JSON's own are the likeliest


def value(rng, depth=2):
    kind = rng.random()
    if depth == 0 or kind < 0.45:
        return rng.choice(SCALARS)
    if kind < 0.7:
        return [value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return {key: value(rng, depth - 1) for key in rng.sample([*KEYS, "z"], rng.randrange(4))}


def schema(rng, depth=3, is_inside=False):
    """A reference to the root is sound only if it `is_inside` some array or object."""
    if rng.random() < 0.08:
        return rng.random() < 0.7
    plain = _plain_keywords(rng)
    if is_inside:
        plain["$ref"] = lambda: "#"
    nesting = {}
    if depth:
        nesting = _nesting_keywords(rng, depth - 1, is_inside)
    makers = plain | nesting
    # The keywords that are listed again come up more often.
    keywords = rng.sample([*makers, *nesting, "type", "type"], rng.randint(1, 3))
    if "if" in keywords:
        keywords += ["then", "else"]
    return {keyword: makers[keyword]() for keyword in keywords}


def _some_keys(rng):
    return rng.sample(KEYS, rng.randint(1, 2))


def _plain_keywords(rng):
    """Return each keyword that holds no subschema, with a function that makes a value for it."""
    counts = [end + noun for end in ("min", "max") for noun in COUNTED]
    return {
        "type": lambda: rng.choice([rng.choice(TYPES), rng.sample(TYPES, 2)]),
        "const": lambda: value(rng, 1),
        "enum": lambda: [value(rng, 1) for _ in range(4)],
        "multipleOf": lambda: rng.choice([2, 3, 0.5]),
        "pattern": lambda: rng.choice(PATTERNS),
        "required": lambda: _some_keys(rng),
        "uniqueItems": lambda: True,
        "dependentRequired": lambda: {rng.choice(KEYS): _some_keys(rng)},
        **dict.fromkeys(BOUNDS, lambda: rng.choice([-3, 0.5, 2])),
        **dict.fromkeys(counts, lambda: rng.randrange(4)),
    }


def _nesting_keywords(rng, depth, is_inside):
    """Return each keyword that holds subschemas, with a function that makes a value for it."""

    def in_place():
        return schema(rng, depth, is_inside)

    def several_in_place():
        return [in_place() for _ in range(rng.randint(1, 3))]

    def child():
        return schema(rng, depth, is_inside=True)

    return {
        **dict.fromkeys(["allOf", "anyOf", "oneOf"], several_in_place),
        **dict.fromkeys(["not", "if", "then", "else"], in_place),
        **dict.fromkeys(["items", "contains", "additionalProperties", "propertyNames"], child),
        **dict.fromkeys(["unevaluatedItems", "unevaluatedProperties"], child),
        "prefixItems": lambda: [child() for _ in range(rng.randint(1, 2))],
        "properties": lambda: {key: child() for key in _some_keys(rng)},
        "patternProperties": lambda: {rng.choice(PATTERNS): child()},
        "dependentSchemas": lambda: {rng.choice(KEYS): in_place()},
    }


def spellings(data):
    """The value's JSON with its keys in every order."""
    if isinstance(data, list):
        return ["[" + ", ".join(items) + "]" for items in itertools.product(*map(spellings, data))]
    if not isinstance(data, dict):
        return [json.dumps(data, ensure_ascii=False)]
    members = [[f'"{key}": {text}' for text in spellings(inner)] for key, inner in data.items()]
    texts = []
    for order in itertools.permutations(members):
        texts += ["{" + ", ".join(chosen) + "}" for chosen in itertools.product(*order)]
    return texts


def regex(rng, depth=3):
    if depth == 0:
        return rng.choice(REGEX_CHARACTERS + REGEX_ANCHORS)
    one = regex(rng, depth - 1)
    other = regex(rng, rng.randrange(depth))
    count = rng.choice(["*", "+", "?", "{2}", "{1,2}", "{2,}", "*?", "+?"])
    behind = rng.choice(["a", "[ab]b", r"\w"])
    looks = [
        f"(?={one}){other}",
        f"(?!{one}){other}",
        f"{one}(?<={behind})",
        f"{one}(?<!{behind}){other}",
    ]
    flagged = f"(?{rng.choice('ism')}:{one})"
    common = [one + other] * 3 + [f"(?:{one}|{other})", f"(?:{one}){count}"] * 2
    return rng.choice([*common, rng.choice(looks), flagged])


def accepts(form, text):
    end = form.start().advance(text.encode())
    return end is not None and end.is_accepting


def wander(form, rng, steps):
    """Take random bytes that the cursor allows, then finish.

    Return None at a dead end, which only a cursor that is not certain may reach.
    """
    cursor = form.start()
    text = b""
    candidates = [bytes([byte]) for byte in WALK_BYTES]
    for _ in range(steps):
        rng.shuffle(candidates)
        allowed = next(filter(cursor.advance, candidates), None)
        if allowed is None:
            break
        cursor = cursor.advance(allowed)
        text += allowed
    ending = next(endings(cursor, Fuel(2000)), None)
    assert ending is not None or not cursor.is_certain, text
    if ending is None:
        return None
    end = cursor.advance(ending)
    assert end is not None, (text, ending)
    assert end.is_accepting, (text, ending)
    return (text + ending).decode()
