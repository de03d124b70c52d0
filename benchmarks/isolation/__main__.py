"""One tenant sends its worst to a server of our own on loopback, while another tenant watches.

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

MAX_EXTRA_SECONDS = 2
MAX_LIVE_SECONDS = 0.5
MAX_GROWTH_MEGABYTES = 300
MEMORY_CAP_BYTES = 1 << 30  # on top of what a process has at the start
BODIES_PER_READING = 5
WARM_UP_READINGS = 2
QUIET_READINGS = 7
REFUSALS = (400, 404, 413, 422)


class Judge:
    """Holds what the bystander sees against what it saw while the server was quiet."""

    def __init__(self, take_reading):
        self._take_reading = take_reading
        for _ in range(WARM_UP_READINGS):
            take_reading()
        readings = [take_reading() for _ in range(QUIET_READINGS)]
        self.quiet_seconds = statistics.median(reading.answer_seconds for reading in readings)
        self._quiet_megabytes = readings[-1].megabytes
        self.highest = Counter()
        self.failures = 0

    def fail(self, what, why):
        self.failures += 1
        print(f"FAILED {what}: {why}", flush=True)

    def check(self, what):
        """Judge the time since the last reading, and return its figures."""
        reading = self._take_reading()
        figures = {
            "extra seconds": reading.answer_seconds - self.quiet_seconds,
            "live seconds": reading.live_seconds,
        }
        bounds = {"extra seconds": MAX_EXTRA_SECONDS, "live seconds": MAX_LIVE_SECONDS}
        for kind, size in reading.megabytes.items():
            figures[f"{kind} MB"] = size - self._quiet_megabytes[kind]
            bounds[f"{kind} MB"] = MAX_GROWTH_MEGABYTES
        for name, figure in figures.items():
            self.highest[name] = max(self.highest[name], figure)
            if figure > bounds[name]:
                self.fail(what, f"{name} {figure:.2f}")
        return figures


def describe(figures):
    return ", ".join(f"{name} {round(figure, 2)}" for name, figure in figures.items())


def warm_up(server):
    """An engine loads on first use, which is not growth."""
    headers = {"authorization": f"Bearer {faults.KEY}"}
    body = {"grammar": 'root ::= "a" root?'}
    server.post("/grammars/check", json=body, headers=headers).raise_for_status()


def cap_memory(server):
    """The sandboxes cap themselves."""
    http_process = psutil.Process(server.process.pid)
    for process in [http_process, *http_process.children()]:
        cap = process.memory_info().data + MEMORY_CAP_BYTES
        process.rlimit(resource.RLIMIT_DATA, (cap, resource.RLIM_INFINITY))


def send_faults(server, judge, pattern):
    for fault, expected in faults.FAULTS.items():
        name = fault.__name__
        if not re.search(pattern, name):
            continue
        statuses = Counter(fault(server))
        wait_until(lambda: server.health().get("waiting") == 0)
        figures = judge.check(name)
        print(f"{name}: {dict(statuses)}; {describe(figures)}", flush=True)
        if not expected.issuperset(statuses):
            judge.fail(name, f"expected only {expected}")


def is_allowed(case, status):
    if status in REFUSALS:
        return True
    return not case.must_fail and status in (200, faults.LEFT)


def send_grown_bodies(server, judge, cases):
    statuses = Counter()
    for first in range(0, len(cases), BODIES_PER_READING):
        names = []
        for case in cases[first : first + BODIES_PER_READING]:
            name = f"{case.route} {case.label}"
            names.append(name)
            status = faults.post(server, case.route, case.body())
            statuses[status] += 1
            if not is_allowed(case, status):
                judge.fail(name, f"status {status}")
        judge.check("; ".join(names))
    print(f"{len(cases)} grown bodies: {dict(statuses)}")


def run(bodies, faults_pattern, seed):
    """Return the number of failures."""
    with tempfile.TemporaryDirectory() as folder:
        schema = Path(folder, "flag.json")
        schema.write_text(json.dumps({"type": "boolean"}))
        keys = ["--api-key", faults.KEY, "--api-key", bystander.KEY]
        with running_server(*keys, "--endpoint", f"flag={schema}") as server:
            warm_up(server)
            cap_memory(server)
            with bystander.bystander(server) as take_reading:
                judge = Judge(take_reading)
                send_faults(server, judge, faults_pattern)
                send_grown_bodies(server, judge, growth.cases(seed)[:bodies])
            for line in server.log.read_text().splitlines():
                if '"level": "error"' in line or "Traceback" in line:
                    judge.fail("the server's log", line)
    print(
        f"the bystander's request takes {judge.quiet_seconds:.2f} s alone; "
        f"at worst: {describe(judge.highest)}"
    )
    return judge.failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bodies", type=int, help="how many grown bodies to send, if not all")
    parser.add_argument("--faults", default="", help="send only those whose names match")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    failures = run(options.bodies, options.faults, options.seed)
    if failures:
        sys.exit(1)


if __name__ == "__main__":
    main()
