"""Ill-treats a server of its own on loopback, and checks that it holds up.

python -m benchmarks.soak [REQUESTS KILLS]
"""

import asyncio
import json
import random
import re
import sys
import time
from collections import Counter
from contextlib import suppress

import httpx
import jsonschema_rs
import psutil

from benchmarks.workloads import CITIES, STRING, order_text, record
from tests.support import running_server, wait_until

BATCH = QUEUE = 16
HANG_SECONDS = 120
HOSTILE = [
    {"regex": "(a{1,300}){1,300}"},
    {"regex": "(" * 9999},
    {"grammar": 'root ::= x{900}\nx ::= x x | "a"'},
]
TLS = httpx.create_ssl_context()
rng = random.Random(0)


def ordinary():
    unique = {"type": "array", "items": {"enum": CITIES[:3]}, "uniqueItems": True, "minItems": 2}
    ranged = record(count={"type": "integer", "minimum": 1, "maximum": rng.randrange(2, 30)})
    constraint = rng.choice(
        [{"schema": s} for s in (unique, ranged, record(name=STRING))]
        + [{"regex": r"\d{1,3} [a-z]+"}, {"choices": CITIES}]
    )
    return {
        "prompt": order_text(rng),
        "describe_schema": False,
        "max_tokens": 12,
        "on_length": "close",
        **constraint,
    }


def conforms(body, text):
    if "schema" in body:
        return jsonschema_rs.is_valid(body["schema"], json.loads(text))
    return (
        text in body["choices"]
        if "choices" in body
        else bool(re.fullmatch(body.get("regex", "a+"), text))
    )


async def ask(client, body, manner="plain"):
    """Return what became of the request."""
    route = next(
        name
        for field, name in {
            "schema": "json",
            "regex": "regex",
            "grammar": "grammar",
            "choices": "choice",
        }.items()
        if field in body
    )
    body = body | {
        "stream": manner in ("stream", "slow") or (manner == "leave" and rng.random() < 0.5)
    }
    try:
        async with asyncio.timeout(rng.random() / 5 if manner == "leave" else HANG_SECONDS):
            async with client.stream("POST", f"/generate/{route}", json=body) as reply:
                await asyncio.sleep(0.5 * (manner == "slow"))
                content = (await reply.aread()).decode()
    except TimeoutError:
        return "left" if manner == "leave" else "HANG"
    if reply.status_code != 200:
        await asyncio.sleep(int(reply.headers.get("retry-after", 0)) * (manner == "patient"))
        return reply.status_code
    events = (
        [(n, json.loads(data)) for n, data in re.findall(r"event: (.*)\ndata: (.*)\n\n", content)]
        if body["stream"]
        else []
    )
    name, last = events[-1] if events else ("done", json.loads(content))
    if name == "error":
        return 503 if last["error"]["type"] == "server_error" else 422
    joined = (
        "".join(data["text"] for kind, data in events if kind == "token")
        if events
        else last["text"]
    )
    return 200 if name == "done" and joined == last["text"] and conforms(body, joined) else "WRONG"


async def clients(url, count, work):
    async def one():
        async with httpx.AsyncClient(base_url=url, timeout=None, verify=TLS) as client:  # noqa: S113 (`ask` has one)
            await work(client)

    await asyncio.gather(*(one() for _ in range(count)))


async def throughput(url, count, seconds):
    """Clients that are refused wait as Retry-After tells them to."""
    finished, start = [], time.monotonic()

    async def work(client):
        await asyncio.sleep(rng.random())
        while time.monotonic() < start + seconds + 2:
            if await ask(client, ordinary(), "patient") == 200:
                finished.append(time.monotonic() - start)

    await clients(url, count, work)
    return sum(2 <= at < seconds + 2 for at in finished) / seconds


async def soak(server, requests, kills):
    main, outcomes, restarts = psutil.Process(server.process.pid), Counter(), []

    async def send(client, body, manner):
        began, outcome = time.monotonic(), await ask(client, body, manner)
        excused = any(end is None or began <= end for _, end in restarts)
        outcomes[
            "5xx outside a restart" if outcome in range(500, 600) and not excused else outcome
        ] += 1
        await asyncio.sleep(outcome == 503)

    async def mixed(count):
        numbers = iter(range(count))

        async def work(client):
            for number in numbers:
                body = (
                    {"prompt": "a" * 40, **rng.choice(HOSTILE)}
                    if number % 300 == 10
                    else ordinary()
                )
                await send(
                    client,
                    body,
                    rng.choices(["plain", "stream", "slow", "leave"], [10, 7, 1, 2])[0],
                )

        await clients(server.url, BATCH + QUEUE // 2, work)

    async def kill():
        await asyncio.sleep(1)
        restarts.append([time.monotonic(), None])
        main.children()[0].kill()
        await asyncio.sleep(0.5)
        await asyncio.to_thread(wait_until, lambda: server.get("/health").is_success, HANG_SECONDS)
        restarts[-1][1] = time.monotonic()

    def memory():
        """Engines load on first use, so make sure that the same ones are loaded for each reading."""
        server.post(
            "/grammars/check", json={"grammar": f'root ::= "{rng.random()}" root?'}
        ).raise_for_status()
        total = 0
        for process in [main, *main.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss
        return total >> 20

    await mixed(requests // 10)
    before = memory()
    for round_number in range(rounds := 2 * kills):
        await asyncio.gather(
            mixed(requests * 9 // 10 // rounds - 10 * QUEUE),
            *[kill() for _ in range(1 - round_number % 2)],
        )
        await clients(server.url, 10 * QUEUE, lambda client: send(client, ordinary(), "plain"))
    wait_until(
        lambda: (
            not any(server.health()[name] for name in ("running", "waiting", "cache_pages_in_use"))
        ),
        10,
    )
    after, seconds = memory(), 15 if requests >= 5000 else 2
    peak, overloaded = [
        await throughput(server.url, times * (BATCH + QUEUE), seconds) for times in (1, 10)
    ]
    return outcomes, before, after, peak, overloaded


if __name__ == "__main__":
    requests, kills = map(int, sys.argv[1:] or (10_000, 5))
    with running_server("--max-num-seqs", BATCH, "--max-queue", QUEUE) as server:
        outcomes, before, after, peak, overloaded = asyncio.run(soak(server, requests, kills))
    print(f"{outcomes.total()} requests: {dict(outcomes)}")
    print(
        f"memory: {before} MB after the first tenth, {after} MB at the end; every cache page is free"
    )
    print(
        f"answers a second: {peak:.0f} at capacity, {overloaded:.0f} with ten times as many clients"
    )
    sys.exit(
        any(outcomes[fault] for fault in ("WRONG", "HANG", "5xx outside a restart"))
        or after > 1.1 * before
    )
