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
from enum import Enum, auto

import httpx
import jsonschema_rs
import psutil

from benchmarks.workloads import CITIES, STRING, order_text, record
from tests.support import running_server, wait_until

BATCH = 16
QUEUE = 16
BURST = 10 * QUEUE  # requests at once, which overflow the queue
HANG_SECONDS = 120
RAMP_UP_SECONDS = 2  # left out of a throughput
MAX_MEMORY_GROWTH = 1.1
HOSTILE_EVERY = 300
HOSTILE = [
    {"regex": "(a{1,600}){1,600}"},
    {"regex": "(" * 9999},
    {"grammar": 'root ::= x{900}\nx ::= x x | "a"'},
]
ROUTE_BY_FIELD = {"schema": "json", "regex": "regex", "grammar": "grammar", "choices": "choice"}
TLS = httpx.create_ssl_context()
rng = random.Random(0)

# A request's outcome is a status code, "left", or one of these faults.
WRONG = "WRONG"
HANG = "HANG"
UNEXCUSED_ERROR = "5xx outside a restart"


class Manner(Enum):
    """How a client behaves."""

    PLAIN = auto()
    STREAM = auto()
    SLOW = auto()  # streams, and waits before it reads
    LEAVE = auto()  # disconnects within 0.2 seconds
    PATIENT = auto()  # after a refusal, waits as Retry-After tells it to


MANNER_WEIGHTS = {Manner.PLAIN: 10, Manner.STREAM: 7, Manner.SLOW: 1, Manner.LEAVE: 2}


def ordinary_body():
    unique = {"type": "array", "items": {"enum": CITIES[:3]}, "uniqueItems": True, "minItems": 2}
    ranged = record(count={"type": "integer", "minimum": 1, "maximum": rng.randrange(2, 30)})
    constraints = [
        {"schema": unique},
        {"schema": ranged},
        {"schema": record(name=STRING)},
        {"regex": r"\d{1,3} [a-z]+"},
        {"choices": CITIES},
    ]
    constraint = rng.choice(constraints)
    options = {"describe_schema": False, "max_tokens": 12, "on_length": "close"}
    return {"prompt": order_text(rng), **options, **constraint}


def conforms(body, text):
    if "schema" in body:
        return jsonschema_rs.is_valid(body["schema"], json.loads(text))
    if "choices" in body:
        return text in body["choices"]
    return bool(re.fullmatch(body.get("regex", "a+"), text))  # the one grammar has only `a`s


async def ask(client, body, manner):
    """Return the request's outcome."""
    route = next(route for field, route in ROUTE_BY_FIELD.items() if field in body)
    if manner is Manner.LEAVE:
        stream = rng.random() < 0.5
        timeout = rng.random() / 5
    else:
        stream = manner in (Manner.STREAM, Manner.SLOW)
        timeout = HANG_SECONDS
    body = body | {"stream": stream}

    try:
        async with asyncio.timeout(timeout):
            async with client.stream("POST", f"/generate/{route}", json=body) as reply:
                if manner is Manner.SLOW:
                    await asyncio.sleep(0.5)
                content = (await reply.aread()).decode()
    except TimeoutError:
        return "left" if manner is Manner.LEAVE else HANG

    if reply.status_code != 200:
        if manner is Manner.PATIENT:
            await asyncio.sleep(int(reply.headers.get("retry-after", 0)))
        return reply.status_code
    if stream:
        return judge_stream(body, content)
    return judge_text(body, json.loads(content)["text"])


def judge_stream(body, content):
    found = re.findall(r"event: (.*)\ndata: (.*)\n\n", content)
    events = [(name, json.loads(data)) for name, data in found]
    last_name, last = events[-1]
    if last_name == "error":
        if last["error"]["type"] == "server_error":
            return 503
        return 422
    text = "".join(data["text"] for name, data in events if name == "token")
    if last_name != "done" or text != last["text"]:
        return WRONG
    return judge_text(body, text)


def judge_text(body, text):
    return 200 if conforms(body, text) else WRONG


async def run_clients(url, count, work):
    async def run_one():
        client = httpx.AsyncClient(base_url=url, timeout=None, verify=TLS)  # noqa: S113 (see `ask`)
        async with client:
            await work(client)

    await asyncio.gather(*(run_one() for _ in range(count)))


async def throughput(url, clients, seconds):
    """Return the answers a second that so many patient clients get."""
    start = time.monotonic() + RAMP_UP_SECONDS
    end = start + seconds
    finish_times = []

    async def work(client):
        await asyncio.sleep(rng.random())
        while time.monotonic() < end:
            if await ask(client, ordinary_body(), Manner.PATIENT) == 200:
                finish_times.append(time.monotonic())

    await run_clients(url, clients, work)
    return sum(start <= finish < end for finish in finish_times) / seconds


class Soak:
    """Sends requests and kills the worker, and counts what becomes of the requests."""

    def __init__(self, server):
        self.outcomes = Counter()
        self._server = server
        self._http_process = psutil.Process(server.process.pid)
        self._restarted_at = float("-inf")  # infinite while a restart is under way

    async def send_mixed(self, count):
        """Send in every manner, and now and then with a hostile constraint."""
        numbers = iter(range(count))

        async def work(client):
            for number in numbers:
                if number % HOSTILE_EVERY == 10:
                    body = {"prompt": "a" * 40, **rng.choice(HOSTILE)}
                else:
                    body = ordinary_body()
                (manner,) = rng.choices(list(MANNER_WEIGHTS), MANNER_WEIGHTS.values())
                await self._send(client, body, manner)

        await run_clients(self._server.url, BATCH + QUEUE // 2, work)

    async def send_burst(self):
        async def work(client):
            await self._send(client, ordinary_body(), Manner.PLAIN)

        await run_clients(self._server.url, BURST, work)

    async def kill_worker(self):
        await asyncio.sleep(1)
        self._restarted_at = float("inf")
        self._http_process.children()[0].kill()
        await asyncio.sleep(0.5)
        await asyncio.to_thread(wait_until, self._is_healthy, HANG_SECONDS)
        self._restarted_at = time.monotonic()

    def is_idle(self):
        health = self._server.health()
        return not any(health[name] for name in ("running", "waiting", "cache_pages_in_use"))

    def megabytes(self):
        # Engines load on first use, so make sure that the same ones are loaded for each reading.
        grammar = f'root ::= "{rng.random()}" root?'
        self._server.post("/grammars/check", json={"grammar": grammar}).raise_for_status()
        total = 0
        for process in [self._http_process, *self._http_process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss
        return total >> 20

    def _is_healthy(self):
        return self._server.get("/health").is_success

    async def _send(self, client, body, manner):
        began = time.monotonic()
        outcome = await ask(client, body, manner)
        if outcome in range(500, 600) and began > self._restarted_at:
            self.outcomes[UNEXCUSED_ERROR] += 1
        else:
            self.outcomes[outcome] += 1
        if outcome == 503:
            await asyncio.sleep(1)


async def run_soak(server, requests, kills):
    """Print the figures, and return whether the server held up."""
    soak = Soak(server)
    await soak.send_mixed(requests // 10)
    before = soak.megabytes()

    rounds = 2 * kills
    for number in range(rounds):
        tasks = [soak.send_mixed(requests * 9 // 10 // rounds - BURST)]
        if number % 2 == 0:
            tasks.append(soak.kill_worker())
        await asyncio.gather(*tasks)
        await soak.send_burst()
    wait_until(soak.is_idle, 10)
    after = soak.megabytes()

    seconds = 15 if requests >= 5000 else 2
    capacity = BATCH + QUEUE
    peak = await throughput(server.url, capacity, seconds)
    overloaded = await throughput(server.url, 10 * capacity, seconds)

    print(f"{soak.outcomes.total()} requests: {dict(soak.outcomes)}")
    print(
        f"memory: {before} MB after the first tenth, {after} MB at the end; "
        "every cache page is free"
    )
    print(
        f"answers a second: {peak:.0f} at capacity, {overloaded:.0f} with ten times as many clients"
    )
    has_faults = any(soak.outcomes[fault] for fault in (WRONG, HANG, UNEXCUSED_ERROR))
    return not has_faults and after <= MAX_MEMORY_GROWTH * before


def main(requests=10_000, kills=5):
    with running_server("--max-num-seqs", BATCH, "--max-queue", QUEUE) as server:
        if not asyncio.run(run_soak(server, requests, kills)):
            sys.exit(1)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
