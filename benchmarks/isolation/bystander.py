"""Watches a server from another process, as a well-behaved caller and its operator would."""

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
ASK_PAUSE_SECONDS = 0.1
PROBE_PAUSE_SECONDS = 0.04


class Reading(NamedTuple):
    """The worst that was seen since the last reading."""

    answer_seconds: float  # of the bystander's small request; infinite if one failed
    live_seconds: float  # of the liveness probe
    megabytes: dict[str, int]  # by kind of process


def small_request(number):
    """Every other one has a schema that must be compiled first."""
    max_year = 3000
    if number % 2:
        max_year += number
    schema = record(name={"type": "string"}, year={"type": "integer", "maximum": max_year})
    prompt = f"Ada Lovelace was born in {1000 + number % 999}."
    return {"prompt": prompt, "schema": schema, "temperature": 0}


def megabytes(http_process):
    """Return the size of the largest process of each kind."""
    sizes = {}
    with suppress(psutil.NoSuchProcess):
        workers = http_process.children()
        sandboxes = [sandbox for worker in workers for sandbox in worker.children(recursive=True)]
        kinds = {"http": [http_process], "worker": workers, "sandbox": sandboxes}
        for kind, processes in kinds.items():
            for process in processes:
                memory = process.memory_info()
                private_bytes = memory.rss - memory.shared  # so without mapped libraries
                sizes[kind] = max(sizes.get(kind, 0), private_bytes >> 20)
    return sizes


class _Watcher:
    def __init__(self, url, pid):
        self._url = url
        self._http_process = psutil.Process(pid)
        self._answered = threading.Condition()
        self._reset()
        for watch in (self._ask, self._probe):
            threading.Thread(target=watch, daemon=True).start()

    def _reset(self):
        self._answer_seconds = 0.0
        self._live_seconds = 0.0
        self._megabytes = {}

    def _ask(self):
        headers = {"authorization": f"Bearer {KEY}"}
        client = httpx.Client(base_url=self._url, headers=headers, timeout=60)
        for number in itertools.count():
            seconds = _time_request(client, "POST", "/generate/json", small_request(number))
            with self._answered:
                self._answer_seconds = max(self._answer_seconds, seconds)
                self._answered.notify()
            time.sleep(ASK_PAUSE_SECONDS)

    def _probe(self):
        client = httpx.Client(base_url=self._url, timeout=60)
        while True:
            seconds = _time_request(client, "GET", "/health/live")
            self._live_seconds = max(self._live_seconds, seconds)
            for kind, size in megabytes(self._http_process).items():
                self._megabytes[kind] = max(self._megabytes.get(kind, 0), size)
            time.sleep(PROBE_PAUSE_SECONDS)

    def take_reading(self):
        with self._answered:
            self._answered.wait()  # the request that is underway belongs to this period
            reading = Reading(self._answer_seconds, self._live_seconds, self._megabytes)
            self._reset()
        return reading


def _time_request(client, method, route, body=None):
    started = time.monotonic()
    try:
        client.request(method, route, json=body).raise_for_status()
    except httpx.HTTPError:
        return float("inf")
    return time.monotonic() - started


def _serve(url, pid, pipe):
    watcher = _Watcher(url, pid)
    with suppress(EOFError):
        while pipe.recv():
            pipe.send(watcher.take_reading())


@contextmanager
def bystander(server):
    """Give a function that takes a `Reading`."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    arguments = (server.url, server.process.pid, theirs)
    process = context.Process(target=_serve, args=arguments, daemon=True)
    process.start()

    def take_reading():
        ours.send(True)
        return ours.recv()

    try:
        yield take_reading
    finally:
        process.kill()
        process.join()
