"""Writes made-up workloads for `castwell bench`: python benchmarks/workloads.py NAME [ROWS] > FILE"""

import json
import random
import sys

STRING = {"type": "string"}
TOPICS = "tides bees glaciers bread lenses canals owls salt maps clocks kites moss drums wool comets ink".split()
ANGLES = [
    "the history of",
    "a surprising fact about",
    "how a child might picture",
    "the science of",
    "the future of",
]
GOODS = [
    "desk lamps",
    "rain jackets",
    "notebooks",
    "garden hoses",
    "tea kettles",
    "bike pumps",
    "wool blankets",
]
CITIES = ["Porto", "Leeds", "Osaka", "Quito", "Tartu", "Perth", "Accra", "Lyon"]
NAMES = ["Amara", "Bruno", "Chen", "Dalia", "Emil", "Farah", "Goran", "Hana"]


def record(**properties):
    """Closed, because a peer would otherwise let the model add keys."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def ask(text, **fields):
    return {"messages": [{"role": "user", "content": text}], **fields}


def order_text(rng):
    name, goods, city = rng.choice(NAMES), rng.choice(GOODS), rng.choice(CITIES)
    return f"{name} ordered {rng.randint(2, 90)} {goods}, to be sent to {city} by {rng.choice(['air', 'road', 'sea'])}."


def orders(rng):
    schema = record(
        buyer=STRING,
        count={"type": "integer"},
        goods=STRING,
        city=STRING,
        by={"enum": ["air", "road", "sea"]},
    )
    return ask(f"Extract the order as JSON. {order_text(rng)}", schema=schema, max_tokens=96)


def question(rng):
    return f"Write {rng.randint(300, 900)} words on {rng.choice(ANGLES)} {rng.choice(TOPICS)}."


def free_text(rng):
    return ask(question(rng), max_tokens=96)


def long_strings(rng):
    return ask(
        question(rng),
        schema=record(essay={**STRING, "minLength": 400, "maxLength": 400}),
        max_tokens=400,
    )


if __name__ == "__main__":
    make = {"orders": orders, "free-text": free_text, "long-strings": long_strings}[sys.argv[1]]
    rng = random.Random(0)
    for _ in range(int(sys.argv[2]) if sys.argv[2:] else 128):
        print(json.dumps(make(rng)))
