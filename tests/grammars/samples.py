"""Seeded random schemas, values, regexes and walks."""

import itertools
import json

from castwell.grammars.search import Fuel, endings

KEYS = ["a", "b", "ab"]
SCALARS = [None, True, False, 0, 1, 2, 6, -3, 0.5, 2.5, "", "a", "ab", "b1", "aaa", 'q"\n', "é"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
PATTERNS = ["^a", "b", "^[a-z]*$", r"\d", "^(?!aa)", "^.$"]


def value(rng, depth=2):
    kind = rng.random()
    if depth == 0 or kind < 0.45:
        return rng.choice(SCALARS)
    if kind < 0.7:
        return [value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return {key: value(rng, depth - 1) for key in rng.sample([*KEYS, "z"], rng.randrange(4))}


def schema(rng, depth=3, inside=False):
    """`inside` is whether a container lies between here and the root, so that a reference to the root is sound."""

    def same():
        return schema(rng, depth - 1, inside)

    def inner():
        return schema(rng, depth - 1, True)

    def some_keys():
        return rng.sample(KEYS, rng.randint(1, 2))

    def small():
        return rng.randrange(4)

    if rng.random() < 0.08:
        return rng.random() < 0.7
    plain = {
        "type": lambda: rng.choice([rng.choice(TYPES), rng.sample(TYPES, 2)]),
        "const": lambda: value(rng, 1),
        "enum": lambda: [value(rng, 1) for _ in range(4)],
        "multipleOf": lambda: rng.choice([2, 3, 0.5]),
        "pattern": lambda: rng.choice(PATTERNS),
        "required": some_keys,
        "uniqueItems": lambda: True,
        "dependentRequired": lambda: {rng.choice(KEYS): some_keys()},
        **dict.fromkeys(
            ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"],
            lambda: rng.choice([-3, 0.5, 2]),
        ),
        **{
            f"{end}{noun}": small
            for end in ("min", "max")
            for noun in ("Length", "Items", "Properties", "Contains")
        },
        **({"$ref": lambda: "#"} if inside else {}),
    }
    nested = {
        **dict.fromkeys(
            ["allOf", "anyOf", "oneOf"], lambda: [same() for _ in range(rng.randint(1, 3))]
        ),
        **dict.fromkeys(["not", "if", "then", "else"], same),
        **dict.fromkeys(["items", "contains", "additionalProperties", "propertyNames"], inner),
        **dict.fromkeys(["unevaluatedItems", "unevaluatedProperties"], inner),
        "prefixItems": lambda: [inner() for _ in range(rng.randint(1, 2))],
        "properties": lambda: {key: inner() for key in some_keys()},
        "patternProperties": lambda: {rng.choice(PATTERNS): inner()},
        "dependentSchemas": lambda: {rng.choice(KEYS): same()},
    }
    makers = plain | nested if depth else plain
    keywords = rng.sample(
        [*makers, *(list(nested) if depth else []), "type", "type"], rng.randint(1, 3)
    )
    return {
        keyword: makers[keyword]() for keyword in keywords + ["then", "else"] * ("if" in keywords)
    }


def spellings(data):
    """The value's JSON with its keys in every order."""
    if isinstance(data, list):
        return ["[" + ", ".join(items) + "]" for items in itertools.product(*map(spellings, data))]
    if not isinstance(data, dict):
        return [json.dumps(data, ensure_ascii=False)]
    members = [[f'"{key}": {text}' for text in spellings(inner)] for key, inner in data.items()]
    return [
        "{" + ", ".join(chosen) + "}"
        for order in itertools.permutations(members)
        for chosen in itertools.product(*order)
    ]


def regex(rng, depth=3):
    if depth == 0:
        return rng.choice(
            [
                "a",
                "b",
                "A",
                ".",
                "[ab]",
                "[^a]",
                r"\w",
                r"\W",
                r"\s",
                "é",
                r"\n",
                "^",
                "$",
                r"\b",
                r"\B",
            ]
        )
    one, other = regex(rng, depth - 1), regex(rng, rng.randrange(depth))
    count = rng.choice(["*", "+", "?", "{2}", "{1,2}", "{2,}", "*?", "+?"])
    behind = rng.choice(["a", "[ab]b", r"\w"])
    looks = [
        f"(?={one}){other}",
        f"(?!{one}){other}",
        f"{one}(?<={behind})",
        f"{one}(?<!{behind}){other}",
    ]
    flagged = f"(?{rng.choice('ism')}:{one})"
    return rng.choice(
        [one + other] * 3
        + [f"(?:{one}|{other})", f"(?:{one}){count}"] * 2
        + [rng.choice(looks), flagged]
    )


def accepts(form, text):
    end = form.start().advance(text.encode())
    return end is not None and end.is_accepting


def wander(form, rng, steps):
    """Take random bytes that the cursor allows, then finish. Return None at a dead end, which must not be certain."""
    cursor, text = form.start(), b""
    alphabet = list(b'{}[]",:ab01.-e \\u' * 6 + bytes(range(256)))
    for _ in range(steps):
        rng.shuffle(alphabet)
        if not (
            step := next(((b, c) for b in alphabet if (c := cursor.advance(bytes([b])))), None)
        ):
            break
        cursor, text = step[1], text + bytes([step[0]])
    ending = next(endings(cursor, Fuel(2000)), None)
    assert ending is not None or not cursor.certain, text
    if ending is None:
        return None
    end = cursor.advance(ending)
    assert end is not None, (text, ending)
    assert end.is_accepting, (text, ending)
    return (text + ending).decode()
