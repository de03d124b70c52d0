"""Threads that run one kernel together, and the barrier at which they wait inside it."""

import threading
import time
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from castwell.models.jit import method, subroutine
from castwell.models.runners.cpu.intrinsics import INT32, INT64, Builder, Value, call, intrinsic

# The counters' indexes, far enough apart to be on different cache lines.
_ARRIVALS = 0
_TICKETS = 16
_SLOW_YIELDS = 32
_COUNTERS = 48

_SPINS_BEFORE_YIELDING = 2000
_SLOW_YIELD_NANOSECONDS = 1_000_000
_MAX_SLOW_YIELDS = 4  # in one run
_SPINS_BEFORE_SLEEPING = 100_000  # some tens of microseconds
_NAP_MICROSECONDS = 20


class Thread(NamedTuple):
    """One thread's view of its pool, for one run."""

    rank: int
    pool_size: int
    counters: NDArray[np.int64]  # shared, and zero at first

    @method
    def part_of(self, count: int) -> range:
        """Return this thread's part of `range(count)`."""
        return range(count * self.rank // self.pool_size, count * (self.rank + 1) // self.pool_size)


class ThreadPool:
    def __init__(self, size: int) -> None:
        self.size = size
        self._inboxes: list[SimpleQueue[Callable[[], None]]] = []
        for rank in range(1, size):  # the caller of `run` has rank 0
            inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
            self._inboxes.append(inbox)
            threading.Thread(
                target=_serve, args=[inbox], name=f"kernel-{rank}", daemon=True
            ).start()

    def run(self, kernel: Callable[..., None], *arguments: object) -> None:
        """Call `kernel(thread, *arguments)` on every thread. It must end with a barrier."""
        counters = np.zeros(_COUNTERS, np.int64)
        for rank, inbox in enumerate(self._inboxes, start=1):
            inbox.put(partial(kernel, Thread(rank, self.size, counters), *arguments))
        kernel(Thread(0, self.size, counters), *arguments)


def _serve(inbox: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        job = inbox.get()
        job()
        del job  # or an idle thread would keep a discarded model alive


@subroutine
def barrier(thread: Thread) -> None:
    """Wait for all threads. Sleeping would cost more than most phases take, so this spins.

    Yielding lets the HTTP process use the wait. But a process that is always busy, such as a
    compiling one, would get a whole time slice at every barrier, so once that shows, the rest of
    the run naps instead.
    """
    _, pool_size, counters = thread
    barriers_passed = _increment(counters, _ARRIVALS) // pool_size
    spins = 0
    while _read(counters, _ARRIVALS) < (barriers_passed + 1) * pool_size:
        spins += 1
        if spins < _SPINS_BEFORE_YIELDING:
            continue
        if _read(counters, _SLOW_YIELDS) < _MAX_SLOW_YIELDS:
            started = _nanoseconds()
            _yield_core()
            if _nanoseconds() - started > _SLOW_YIELD_NANOSECONDS:
                _increment(counters, _SLOW_YIELDS)
        elif spins > _SPINS_BEFORE_SLEEPING:
            _nap()


@subroutine
def take_ticket(thread: Thread, tasks: int) -> int:
    """Return the next number that no thread has taken.

    Each thread must go on until it gets one that is not under `tasks`, and then wait at a barrier.
    """
    ticket: int = _increment(thread.counters, _TICKETS)
    if ticket == tasks + thread.pool_size - 1:  # the last of all
        thread.counters[_TICKETS] = 0
    return ticket


@intrinsic(types.int64)
def _increment(builder: Builder, counters: Value, index: Value) -> Value:
    """Return the count before."""
    return builder.atomic_rmw("add", builder.gep(counters, [index]), INT64(1), "seq_cst")


@intrinsic(types.int64)
def _read(builder: Builder, counters: Value, index: Value) -> Value:
    return builder.load_atomic(builder.gep(counters, [index]), "acquire", align=8)


@intrinsic(types.none)
def _yield_core(builder: Builder) -> None:
    call(builder, "sched_yield", INT32)


@intrinsic(types.none)
def _nap(builder: Builder) -> None:
    call(builder, "usleep", INT32, INT32(_NAP_MICROSECONDS))


@intrinsic(types.int64)
def _nanoseconds(builder: Builder) -> Value:
    timespec = cgutils.alloca_once(builder, INT64, size=2)
    call(builder, "clock_gettime", INT32, INT32(time.CLOCK_MONOTONIC), timespec)
    seconds = builder.load(timespec)
    nanoseconds = builder.load(builder.gep(timespec, [INT64(1)]))
    return builder.add(builder.mul(seconds, INT64(10**9)), nanoseconds)
