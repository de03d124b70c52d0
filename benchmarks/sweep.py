"""Times every route of a running Castwell, on small and large inputs.

python benchmarks/sweep.py [URL] [WORD]

Prints a Markdown table. With WORD, only the cases that have it in their name are run.
"""

import asyncio
import random
import re
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import httpx
from workloads import CITIES, STRING, order_text, orders, question, record

rng = random.Random(time.time_ns())  # a server is faster on prompts that it has seen
ORDER = orders(rng)["schema"]
SUMS = 'root ::= term ([-+] term)*\nterm ::= [0-9]{1,3} | "(" root ")"'
SENTENCE = r"[A-Z][a-z]{1,9} wants \d{1,2} [a-z ]{3,20}\."
DESTINATIONS = [f"{city} {number}" for city in CITIES for number in range(1250)]
REQUESTS_BY_CLIENTS = {1: 12, 16: 48, 128: 128}


class Case(NamedTuple):
    name: str
    requests: int
    clients: int
    make_body: Callable[[], dict]
    route: str = "/generate/json"
    stream: bool = False


def text(sentences=1):
    return " ".join(order_text(rng) for _ in range(sentences))


def order(sentences=1, **options):
    return {"prompt": text(sentences), "schema": ORDER, **options}


def undescribed(schema, **options):
    """The schema is left out of the prompt, so its size costs no prefill."""
    return {"prompt": text(), "schema": schema, "describe_schema": False, **options}


def booleans(count):
    return record(**{f"field_{index}": {"type": "boolean"} for index in range(count)})


def essay(tokens):
    return {
        "prompt": question(rng),
        "schema": {**STRING, "minLength": 3 * tokens},
        "max_tokens": tokens,
        "temperature": 1,
        "describe_schema": False,
    }


def arithmetic():
    return {"prompt": f"{text()} Write a sum.", "grammar": SUMS, "max_tokens": 24}


def chat():
    row = orders(rng)
    json_schema = {"name": "order", "schema": row["schema"]}
    response_format = {"type": "json_schema", "json_schema": json_schema}
    return {"messages": row["messages"], "response_format": response_format}


ROUTES = {
    "/generate/json": order,
    "/generate/regex": lambda: {"prompt": text(), "regex": SENTENCE},
    "/generate/grammar": arithmetic,
    "/generate/choice": lambda: {
        "prompt": f"{text()} Which city?",
        "choices": CITIES,
        "score": False,
    },
    "/v1/chat/completions": chat,
}
JSON_CASES = [
    Case("prompt of 50 tokens", 16, 1, partial(undescribed, ORDER)),
    Case("prompt of 6,000 tokens", 2, 1, partial(order, sentences=330)),
    Case("3 fields", 16, 1, partial(undescribed, booleans(3))),
    Case("300 fields", 2, 1, partial(undescribed, booleans(300), max_tokens=4000)),
    Case("enum of 10,000", 16, 1, partial(undescribed, record(to={"enum": DESTINATIONS}))),
    Case("temperature 0", 64, 16, order),
    Case("temperature 1", 64, 16, partial(order, temperature=1)),
    Case("temperature 1, top_p 0.9", 64, 16, partial(order, temperature=1, top_p=0.9)),
    Case("string of 100 tokens", 4, 1, partial(essay, 100)),
    Case("string of 1000 tokens", 1, 1, partial(essay, 1000)),
]


def route_cases():
    for route, make_body in ROUTES.items():
        for name, stream in ((f"`{route}`", False), (f"`{route}`, streamed", True)):
            for clients, requests in REQUESTS_BY_CLIENTS.items():
                yield Case(name, requests, clients, make_body, route, stream)


async def run(url, case):
    """Print the case's row of the table."""
    is_openai = case.route.startswith("/v1")
    defaults = {"temperature": 0, "on_length": "close", "max_tokens": 128, "stream": case.stream}
    if case.stream and is_openai:
        defaults["stream_options"] = {"include_usage": True}
    bodies = [defaults | case.make_body() for _ in range(case.requests)]
    warm_up = defaults | case.make_body()
    if not is_openai:
        warm_up["prompt"] = "Hello."

    tls = httpx.create_ssl_context()
    latencies = []
    tokens = []

    async def work(pending):
        async with httpx.AsyncClient(base_url=url, timeout=300, verify=tls) as client:
            for body in pending:
                sent = time.perf_counter()
                reply = await client.post(case.route, json=body)
                reply.raise_for_status()
                latencies.append(time.perf_counter() - sent)
                counts = re.findall(r'"completion_tokens":(\d+)', reply.text)
                tokens.append(int(counts[-1]))

    await work([warm_up])
    latencies.clear()
    tokens.clear()

    pending = iter(bodies)
    started = time.perf_counter()
    await asyncio.gather(*(work(pending) for _ in range(case.clients)))
    seconds = time.perf_counter() - started
    rates = f"{case.requests / seconds:.2f} | {sum(tokens) / seconds:.0f}"
    latency = statistics.median(latencies)
    print(f"| {case.name} | {case.clients} | {rates} | {latency:.3f} |", flush=True)


async def main(url="http://127.0.0.1:8000", word=""):
    print("| Case | Clients | Answers/s | Output tokens/s | Median latency, s |")
    print("| --- | --- | --- | --- | --- |")
    for case in [*route_cases(), *JSON_CASES]:
        if word in case.name:
            await run(url, case)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
