"""Watches a server as a well-behaved caller and its operator would, from a process of its own."""

import itertools
import multiprocessing
import threading
import time
from contextlib import contextmanager, suppress
from typing import NamedTuple

import httpx
import psutil

from tests.support import record

KEY = "bystander"


class Worst(NamedTuple):
    answer_seconds: float  # of the bystander's small request; infinite if one failed
    live_seconds: float
    megabytes: dict[str, int]  # by kind of process


def small_request(number):
    """Every other one has a schema that must be compiled first."""
    year = {"type": "integer", "maximum": 3000 + number % 2 * number}
    schema = record(name={"type": "string"}, year=year)
    return {
        "prompt": f"Ada Lovelace was born in {1000 + number % 999}.",
        "schema": schema,
        "temperature": 0,
    }


def megabytes(main):
    """Mapped libraries are left out, as the processes share them."""
    sizes = {}
    with suppress(psutil.NoSuchProcess):
        workers = main.children()
        sandboxes = [sandbox for worker in workers for sandbox in worker.children(recursive=True)]
        for kind, processes in {"http": [main], "worker": workers, "sandbox": sandboxes}.items():
            for memory in (process.memory_info() for process in processes):
                sizes[kind] = max(sizes.get(kind, 0), (memory.rss - memory.shared) >> 20)
    return sizes


class _Watcher:
    def __init__(self, url, pid):
        self._url = url
        self._main = psutil.Process(pid)
        self._numbers = itertools.count()
        self._asked = threading.Condition()
        self._reset()
        for watch in (self._ask, self._probe):
            threading.Thread(target=watch, daemon=True).start()

    def _reset(self):
        self._answer_seconds = 0.0
        self._live_seconds = 0.0
        self._megabytes = {}

    def _ask(self):
        client = httpx.Client(
            base_url=self._url, headers={"authorization": f"Bearer {KEY}"}, timeout=60
        )
        while True:
            seconds = _time(
                lambda: client.post("/generate/json", json=small_request(next(self._numbers)))
            )
            with self._asked:
                self._answer_seconds = max(self._answer_seconds, seconds)
                self._asked.notify()
            time.sleep(0.1)

    def _probe(self):
        client = httpx.Client(base_url=self._url, timeout=60)
        while True:
            seconds = _time(lambda: client.get("/health/live"))
            self._live_seconds = max(self._live_seconds, seconds)
            for kind, size in megabytes(self._main).items():
                self._megabytes[kind] = max(self._megabytes.get(kind, 0), size)
            time.sleep(0.04)

    def worst(self):
        with self._asked:
            self._asked.wait()  # the request that is underway belongs to this period
            worst = Worst(self._answer_seconds, self._live_seconds, self._megabytes)
            self._reset()
        return worst


def _time(send):
    started = time.monotonic()
    try:
        send().raise_for_status()
    except httpx.HTTPError:
        return float("inf")
    return time.monotonic() - started


def _serve(url, pid, pipe):
    watcher = _Watcher(url, pid)
    with suppress(EOFError):
        while pipe.recv():
            pipe.send(watcher.worst())


@contextmanager
def bystander(server):
    """Give a function that returns the worst that was seen since it was last called."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(
        target=_serve, args=(server.url, server.process.pid, theirs), daemon=True
    )
    process.start()

    def worst():
        ours.send(True)
        return ours.recv()

    try:
        yield worst
    finally:
        process.kill()
        process.join()
