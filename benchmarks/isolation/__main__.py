"""One key sends its worst to a server of our own on loopback, while another key and the operator watch.

python -m benchmarks.isolation [--bodies COUNT] [--faults REGEX] [--seed SEED]
"""

import argparse
import json
import re
import resource
import statistics
import sys
import tempfile
from collections import Counter
from pathlib import Path

import psutil

from benchmarks.isolation import bystander, faults, growth
from tests.support import running_server, wait_until

MOST_EXTRA_SECONDS = 2
MOST_LIVE_SECONDS = 0.5
MOST_GROWTH_MEGABYTES = 300
MEMORY_CAP_BYTES = 1 << 30  # on top of what a process has at the start
BODIES_PER_READING = 5


class Judge:
    def __init__(self, worst):
        self._worst = worst
        readings = [worst() for _ in range(9)][2:]
        self.alone_seconds = statistics.median(reading.answer_seconds for reading in readings)
        self._megabytes = readings[-1].megabytes
        self.highest = Counter()
        self.failures = 0

    def fail(self, what, why):
        self.failures += 1
        print(f"FAILED {what}: {why}", flush=True)

    def read(self, what):
        """Judge the time since the last reading, and return its figures."""
        seen = self._worst()
        figures = {
            "extra seconds": seen.answer_seconds - self.alone_seconds,
            "live seconds": seen.live_seconds,
        }
        bounds = {"extra seconds": MOST_EXTRA_SECONDS, "live seconds": MOST_LIVE_SECONDS}
        for kind, size in seen.megabytes.items():
            figures[f"{kind} MB"] = size - self._megabytes[kind]
            bounds[f"{kind} MB"] = MOST_GROWTH_MEGABYTES
        for name, figure in figures.items():
            self.highest[name] = max(self.highest[name], figure)
            if figure > bounds[name]:
                self.fail(what, f"{name} {figure:.2f}")
        return figures


def described(figures):
    return ", ".join(f"{name} {round(figure, 2)}" for name, figure in figures.items())


def warm_up(server):
    """An engine loads on first use, which is not growth."""
    headers = {"authorization": f"Bearer {faults.KEY}"}
    server.post(
        "/grammars/check", json={"grammar": 'root ::= "a" root?'}, headers=headers
    ).raise_for_status()


def cap_memory(server):
    """The sandboxes cap themselves."""
    main = psutil.Process(server.process.pid)
    for process in [main, *main.children()]:
        process.rlimit(
            resource.RLIMIT_DATA,
            (process.memory_info().data + MEMORY_CAP_BYTES, resource.RLIM_INFINITY),
        )


def send_faults(server, judge, pattern):
    for fault, expected in faults.FAULTS.items():
        if re.search(pattern, fault.__name__):
            statuses = Counter(fault(server))
            wait_until(lambda: server.health().get("waiting") == 0)
            print(
                f"{fault.__name__}: {dict(statuses)}; {described(judge.read(fault.__name__))}",
                flush=True,
            )
            if not statuses.keys() <= expected:
                judge.fail(fault.__name__, f"expected only {expected}")


def send_grown_bodies(server, judge, cases):
    statuses = Counter()
    for first in range(0, len(cases), BODIES_PER_READING):
        some = cases[first : first + BODIES_PER_READING]
        for case in some:
            status = faults.post(server, case.route, case.body())
            statuses[status] += 1
            if status not in (400, 404, 413, 422) and (
                case.must_fail or status not in (200, faults.LEFT)
            ):
                judge.fail(f"{case.route} {case.label}", f"status {status}")
        judge.read("; ".join(f"{case.route} {case.label}" for case in some))
    print(f"{len(cases)} grown bodies: {dict(statuses)}")


def main(bodies, faults_pattern, seed):
    with tempfile.TemporaryDirectory() as folder:
        schema = Path(folder, "flag.json")
        schema.write_text(json.dumps({"type": "boolean"}))
        keys = ["--api-key", faults.KEY, "--api-key", bystander.KEY]
        with running_server(*keys, "--endpoint", f"flag={schema}") as server:
            warm_up(server)
            cap_memory(server)
            with bystander.bystander(server) as worst:
                judge = Judge(worst)
                send_faults(server, judge, faults_pattern)
                send_grown_bodies(server, judge, growth.cases(seed)[:bodies])
            for line in server.log.read_text().splitlines():
                if '"level": "error"' in line or "Traceback" in line:
                    judge.fail("the server's log", line)
    print(
        f"the bystander's request takes {judge.alone_seconds:.2f} s alone; at worst: {described(judge.highest)}"
    )
    return judge.failures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--bodies", type=int, help="how many of the grown bodies to send, if not all"
    )
    parser.add_argument(
        "--faults", dest="faults_pattern", default="", help="send only those whose names match"
    )
    parser.add_argument("--seed", type=int, default=0)
    sys.exit(bool(main(**vars(parser.parse_args()))))
