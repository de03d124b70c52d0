"""Times every route of a running Castwell, on small and large inputs: python benchmarks/sweep.py [URL] [WORD]

Prints a Markdown table. With WORD, only the cases that have it in their name are run.
"""

import asyncio
import random
import re
import statistics
import sys
import time

import httpx
from workloads import CITIES, STRING, order_text, orders, question, record

rng = random.Random(time.time_ns())  # a server is faster on prompts that it has seen
ORDER = orders(rng)["schema"]
SUMS = 'root ::= term ([-+] term)*\nterm ::= [0-9]{1,3} | "(" root ")"'
PLACES = [f"{city} {number}" for city in CITIES for number in range(1250)]


def text(sentences=1):
    return " ".join(order_text(rng) for _ in range(sentences))


def fields(count):
    return record(**{f"field_{index}": {"type": "boolean"} for index in range(count)})


def chat():
    row = orders(rng)
    shape = {"type": "json_schema", "json_schema": {"name": "order", "schema": row["schema"]}}
    return {"messages": row["messages"], "response_format": shape}


ROUTES = {
    "/generate/json": lambda: {"prompt": text(), "schema": ORDER},
    "/generate/regex": lambda: {
        "prompt": text(),
        "regex": r"[A-Z][a-z]{1,9} wants \d{1,2} [a-z ]{3,20}\.",
    },
    "/generate/grammar": lambda: {
        "prompt": f"{text()} Write a sum.",
        "grammar": SUMS,
        "max_tokens": 24,
    },
    "/generate/choice": lambda: {"prompt": f"{text()} Which city?", "choices": CITIES},
    "/v1/chat/completions": chat,
}
# name, requests, clients, body for /generate/json
SIZES = [
    (
        "prompt of 50 tokens",
        16,
        1,
        lambda: {"prompt": text(), "schema": ORDER, "describe_schema": False},
    ),
    ("prompt of 6,000 tokens", 2, 1, lambda: {"prompt": text(330), "schema": ORDER}),
    ("3 fields", 16, 1, lambda: {"prompt": text(), "schema": fields(3), "describe_schema": False}),
    (
        "300 fields",
        2,
        1,
        lambda: {
            "prompt": text(),
            "schema": fields(300),
            "describe_schema": False,
            "max_tokens": 4000,
        },
    ),
    (
        "enum of 10,000",
        16,
        1,
        lambda: {"prompt": text(), "schema": record(to={"enum": PLACES}), "describe_schema": False},
    ),
    ("temperature 0", 64, 16, lambda: {"prompt": text(), "schema": ORDER}),
    ("temperature 1", 64, 16, lambda: {"prompt": text(), "schema": ORDER, "temperature": 1}),
    (
        "temperature 1, top_p 0.9",
        64,
        16,
        lambda: {"prompt": text(), "schema": ORDER, "temperature": 1, "top_p": 0.9},
    ),
    *(
        (f"string of {size} tokens", count, 1, lambda size=size: essay(size))
        for size, count in ((100, 4), (1000, 1))
    ),
]


def essay(tokens):
    schema = {**STRING, "minLength": 3 * tokens}
    return {
        "prompt": question(rng),
        "schema": schema,
        "max_tokens": tokens,
        "temperature": 1,
        "describe_schema": False,
    }


async def run(url, name, route, make, requests, clients, stream):
    defaults = {"temperature": 0, "on_length": "close", "max_tokens": 128, "stream": stream}
    defaults |= {"stream_options": {"include_usage": True}} if stream and "/v1" in route else {}
    bodies, seconds, tokens, tls = (
        [defaults | make() for _ in range(requests)],
        [],
        [],
        httpx.create_ssl_context(),
    )

    async def work(pending):
        async with httpx.AsyncClient(base_url=url, timeout=300, verify=tls) as client:
            for body in pending:
                started = time.perf_counter()
                reply = (await client.post(route, json=body)).raise_for_status()
                seconds.append(time.perf_counter() - started)
                tokens.append(int(re.findall(r'"completion_tokens":(\d+)', reply.text)[-1]))

    await work(
        [defaults | make() | {"prompt": "Hello."} if "/v1" not in route else defaults | make()]
    )
    seconds.clear()
    tokens.clear()
    started, pending = time.perf_counter(), iter(bodies)
    await asyncio.gather(*(work(pending) for _ in range(clients)))
    wall = time.perf_counter() - started
    figures = f"{requests / wall:.2f} | {sum(tokens) / wall:.0f} | {statistics.median(seconds):.3f}"
    print(f"| {name} | {clients} | {figures} |", flush=True)


async def main(url="http://127.0.0.1:8000", word=""):
    print(
        "| Case | Clients | Answers/s | Output tokens/s | Median latency, s |\n| --- | --- | --- | --- | --- |"
    )
    for route, make in ROUTES.items():
        for stream in (False, True):
            for requests, clients in ((12, 1), (48, 16), (128, 128)):
                if word in (name := f"`{route}`" + ", streamed" * stream):
                    await run(url, name, route, make, requests, clients, stream)
    for name, requests, clients, make in SIZES:
        if word in name:
            await run(url, name, "/generate/json", make, requests, clients, stream=False)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
