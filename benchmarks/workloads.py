"""Writes made-up workloads for `castwell bench`.

python benchmarks/workloads.py NAME [ROWS] > FILE
"""

import json
import random
import sys

STRING = {"type": "string"}
TOPICS = (
    "tides bees glaciers bread lenses canals owls salt maps clocks kites moss drums wool comets ink"
).split()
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
TRANSPORTS = ["air", "road", "sea"]


def record(**properties):
    """Closed, because a peer would otherwise let the model add keys."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def workload_row(text, **fields):
    return {"messages": [{"role": "user", "content": text}], **fields}


def order_text(rng):
    name = rng.choice(NAMES)
    goods = rng.choice(GOODS)
    city = rng.choice(CITIES)
    count = rng.randint(2, 90)
    transport = rng.choice(TRANSPORTS)
    return f"{name} ordered {count} {goods}, to be sent to {city} by {transport}."


def orders(rng):
    schema = record(
        buyer=STRING, count={"type": "integer"}, goods=STRING, city=STRING, by={"enum": TRANSPORTS}
    )
    prompt = f"Extract the order as JSON. {order_text(rng)}"
    return workload_row(prompt, schema=schema, max_tokens=96)


def question(rng):
    return f"Write {rng.randint(300, 900)} words on {rng.choice(ANGLES)} {rng.choice(TOPICS)}."


def free_text(rng):
    return workload_row(question(rng), max_tokens=96)


def long_strings(rng):
    schema = record(essay={**STRING, "minLength": 400, "maxLength": 400})
    return workload_row(question(rng), schema=schema, max_tokens=400)


WORKLOADS = {"orders": orders, "free-text": free_text, "long-strings": long_strings}


def main(name, rows=128):
    make_row = WORKLOADS[name]
    rng = random.Random(0)
    for _ in range(int(rows)):
        print(json.dumps(make_row(rng)))


if __name__ == "__main__":
    main(*sys.argv[1:])
