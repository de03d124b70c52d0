"""Threads that run one kernel together, and the barrier at which they meet inside it."""

import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from castwell.models.jit import subroutine
from castwell.models.runners.cpu.simd import call, primitive

Counters = NDArray[np.int64]

_ARRIVALS, _TICKETS, _SLOW_YIELDS = 0, 16, 32  # far enough apart to be on different cache lines
_COUNTERS = 48
_SPINS_BEFORE_YIELDING = 2000
_SLOW_YIELD_NANOSECONDS = 1_000_000
_MOST_SLOW_YIELDS = 4  # in one run
_SPINS_BEFORE_SLEEPING = 100_000  # some tens of microseconds
_NAP_MICROSECONDS = 20


@primitive(types.int64)
def _increment(builder: Any, counters: Any, index: Any) -> Any:
    return builder.atomic_rmw("add", builder.gep(counters, [index]), ir.IntType(64)(1), "seq_cst")


@primitive(types.int64)
def _read(builder: Any, counters: Any, index: Any) -> Any:
    return builder.load_atomic(builder.gep(counters, [index]), "acquire", 8)


@primitive(types.none)
def _yield_core(builder: Any) -> None:
    call(builder, "sched_yield", ir.IntType(32))


@primitive(types.none)
def _nap(builder: Any) -> None:
    call(builder, "usleep", ir.IntType(32), ir.IntType(32)(_NAP_MICROSECONDS))


@primitive(types.int64)
def _nanoseconds(builder: Any) -> Any:
    int64 = ir.IntType(64)
    timespec = cgutils.alloca_once(builder, int64, size=2)
    call(builder, "clock_gettime", ir.IntType(32), ir.IntType(32)(time.CLOCK_MONOTONIC), timespec)
    seconds = builder.load(timespec)
    nanoseconds = builder.load(builder.gep(timespec, [int64(1)]))
    return builder.add(builder.mul(seconds, int64(10**9)), nanoseconds)


@subroutine
def meet(counters: Counters, threads: int) -> None:
    """Wait for all threads. Sleeping would cost more than most phases take, so this spins.

    Yielding lets the HTTP process use the wait. But a process that is always busy, such as a compiling one, would
    get a whole time slice at every barrier, so once that shows, the rest of the run naps instead.
    """
    everyone = (_increment(counters, _ARRIVALS) // threads + 1) * threads
    spins = 0
    while _read(counters, _ARRIVALS) < everyone:
        spins += 1
        if spins < _SPINS_BEFORE_YIELDING:
            continue
        if _read(counters, _SLOW_YIELDS) < _MOST_SLOW_YIELDS:
            started = _nanoseconds()
            _yield_core()
            if _nanoseconds() - started > _SLOW_YIELD_NANOSECONDS:
                _increment(counters, _SLOW_YIELDS)
        elif spins > _SPINS_BEFORE_SLEEPING:
            _nap()


@subroutine
def take_ticket(counters: Counters) -> int:
    """Return the next number that no thread has taken in this run."""
    ticket: int = _increment(counters, _TICKETS)
    return ticket


class Team:
    def __init__(self, size: int) -> None:
        self._size = size
        self._inboxes: list[SimpleQueue[tuple[Callable[..., None], tuple[Any, ...]]]] = []
        for thread in range(1, size):
            self._inboxes.append(SimpleQueue())
            threading.Thread(
                target=self._serve, args=(thread,), name=f"kernel-{thread}", daemon=True
            ).start()

    def _serve(self, thread: int) -> None:
        while True:
            function, arguments = self._inboxes[thread - 1].get()
            function(thread, *arguments)
            del function, arguments  # or an idle thread would keep a discarded model alive

    def run(self, function: Callable[..., None], *arguments: Any) -> None:
        """Call `function(thread, threads, counters, *arguments)` on every thread. It must end with `meet`."""
        shared = (self._size, np.zeros(_COUNTERS, np.int64), *arguments)
        for inbox in self._inboxes:
            inbox.put((function, shared))
        function(0, *shared)
