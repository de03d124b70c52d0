"""What each engine gains over the cursor alone, end to end, for each kind of sketch.

    python -m benchmarks.engines [--model MODEL] [--clients 4] [--seconds 280]

Each engine has a server of its own, on loopback. In a turn, the same requests go to one server
after another. A warm constraint has been used before, and a cold one is new for each request.
Rounds of turns go on while one more fits in `--seconds`, which includes starting the servers.
"""

import argparse
import itertools
import random
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from benchmarks.workloads import CITIES, TRANSPORTS, order_text, record
from castwell.grammars.bundled import bundled_grammar
from castwell.grammars.engines import CAPABILITIES
from castwell.models.protocol import WorkerSettings
from tests.support import ENGINES, running_server

KINDS = {"json": "JSON Schema", "regular": "Regex, choices", "recursive": "Recursive grammar"}
TEMPERATURES = {"greedy": 0, "sampled": 1}
MAX_TOKENS = 28


def schema_request(order, variant, number):
    by = {"enum": [*TRANSPORTS, f"route {variant}"]}
    schema = record(buyer={"type": "string"}, count={"type": "integer"}, by=by)
    return {"prompt": f"As JSON: {order}", "schema": schema, "describe_schema": False}


def regular_request(order, variant, number):
    if number % 4 == 3:
        choices = [*CITIES, f"Zone {variant}"]
        return {"prompt": f"Which city? {order}", "choices": choices, "score": False}
    pattern = rf"[A-Z][a-z]{{2,9}}, \d{{1,3}} [a-z]{{3,9}}, (air|road|sea|{variant}), \d{{6}}"
    return {"prompt": f"As a line of CSV: {order}", "regex": pattern}


def recursive_request(order, variant, number):
    name, task = [("sql-select", "Find it in SQL"), ("json", "As JSON")][number % 2]
    grammar = bundled_grammar(name).replace("root", "text")
    grammar += f'\nroot ::= text ("~{variant}")?'
    return {"prompt": f"{task}: {order}", "grammar": grammar}


REQUESTS = {"json": schema_request, "regular": regular_request, "recursive": recursive_request}


class Race:
    def __init__(self, servers, clients):
        self._servers = servers
        self._clients = clients
        self._rng = random.Random(0)
        self._numbers = itertools.count(1)
        self.seconds = defaultdict(Counter)  # by row and engine
        self.tokens = defaultdict(Counter)
        self.answers = 0
        self.differing = 0  # from the cursor's answer

    def bodies(self, kind, temperature, is_cold):
        bodies = []
        for _ in range(self._clients):
            number = next(self._numbers)
            variant = number if is_cold else 0
            body = REQUESTS[kind](order_text(self._rng), variant, number)
            options = {"max_tokens": MAX_TOKENS, "on_length": "close", "seed": number}
            bodies.append({**body, **options, "temperature": temperature})
        return bodies

    def send(self, engine, bodies):
        """Return the replies, and the seconds that they took together."""
        server = self._servers[engine]
        started = time.perf_counter()
        with ThreadPoolExecutor(self._clients) as threads:
            replies = list(threads.map(lambda body: server.ok(**body), bodies))
        used = {reply["engine"] for reply in replies}
        if used != {engine}:
            raise RuntimeError(f"{used} took the place of {engine}")
        return replies, time.perf_counter() - started

    def warm_up(self):
        for kind, engines in CAPABILITIES.items():
            bodies = self.bodies(kind, temperature=0, is_cold=False)
            for engine in ("cursor", *engines):
                self.send(engine, bodies)

    def run_round(self):
        for row in itertools.product(KINDS, TEMPERATURES, ["warm", "cold"]):
            self._run_turn(row)

    def _run_turn(self, row):
        kind, decoding, cache = row
        bodies = self.bodies(kind, TEMPERATURES[decoding], is_cold=cache == "cold")
        engines = ["cursor", *CAPABILITIES[kind]]
        self._rng.shuffle(engines)
        texts = {}
        for engine in engines:
            replies, seconds = self.send(engine, bodies)
            self.seconds[row][engine] += seconds
            self.tokens[row][engine] += sum(each["usage"]["completion_tokens"] for each in replies)
            texts[engine] = [reply["text"] for reply in replies]
        for engine in CAPABILITIES[kind]:
            self.answers += len(bodies)
            self.differing += sum(map(str.__ne__, texts[engine], texts["cursor"], strict=True))

    def print_table(self):
        print(f"| Constraint | Decoding | Cache | cursor, tokens/s | {' | '.join(ENGINES)} |")
        print("| --- " * (4 + len(ENGINES)) + "|")
        for row, seconds in self.seconds.items():
            kind, decoding, cache = row
            speeds = {engine: self.tokens[row][engine] / seconds[engine] for engine in seconds}
            cells = [KINDS[kind], decoding, cache, f"{speeds['cursor']:.0f}"]
            for engine in ENGINES:
                cells.append(f"{speeds[engine] / speeds['cursor']:.2f}" if engine in speeds else "")
            print(f"| {' | '.join(cells)} |")
        print("\nAn engine's figure is its tokens a second, divided by the cursor's.")
        print(f"{self.differing} of {self.answers} answers differ from the cursor's.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=WorkerSettings().model)
    parser.add_argument("--clients", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=280)
    options = parser.parse_args()

    deadline = time.monotonic() + options.seconds
    with ExitStack() as stack:
        servers = {}
        for engine in ("cursor", *ENGINES):
            flags = ["--model", options.model, "--engine", engine, "--kv-cache-mb", 256]
            servers[engine] = stack.enter_context(running_server(*flags))
        race = Race(servers, options.clients)
        race.warm_up()
        for rounds in itertools.count(1):
            started = time.monotonic()
            race.run_round()
            now = time.monotonic()
            if now + (now - started) > deadline:
                print(f"{options.model}, {options.clients} clients, rounds: {rounds}\n")
                break
        race.print_table()


if __name__ == "__main__":
    main()
