"""An LRU cache of compiled constraints, bounded by their bytes."""

import threading
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import NamedTuple

from castwell.grammars import limits
from castwell.grammars.compile.compiler import Blueprint, Compiler
from castwell.grammars.compile.sandbox import MAX_PROCESSES, EngineOverwhelmedError, Sandbox
from castwell.grammars.compile.sandbox_jobs import Job
from castwell.grammars.compile.shared_task import SharedTask
from castwell.grammars.constraint import Constraint
from castwell.grammars.decoding.bans import Bans
from castwell.grammars.decoding.closing import Plan
from castwell.grammars.decoding.compiled import Compiled
from castwell.grammars.engines import Engine, EngineName, load_engine
from castwell.grammars.vocabulary import Vocabulary

_JOBS_WITH_ENGINES = 2  # for one constraint, as each may take the whole time limit


class _Key(NamedTuple):
    """Tenants share no entry."""

    constraint: Constraint
    tenant: int


class Entry(NamedTuple):
    blueprint: Blueprint
    compiled: Compiled


class GrammarCache:
    """Each caller gets a future of its own. Work stops once all have cancelled theirs."""

    def __init__(
        self, vocabulary: Vocabulary, max_bytes: int, only_engine: EngineName | None = None
    ) -> None:
        self.max_bytes = max_bytes
        self.bytes_used = 0
        self._lock = threading.Lock()
        self._entries: OrderedDict[_Key, Entry] = OrderedDict()  # least recently used first
        self._compiling: dict[_Key, SharedTask[Entry]] = {}

        self._sandbox = Sandbox(vocabulary)
        self._only_engine = only_engine
        self._get_engine = cache(partial(load_engine, vocabulary=vocabulary))
        self._engine_locks = defaultdict[EngineName, threading.Lock](threading.Lock)

        # An engine's recursion that fitted in the sandbox's stack is sure to fit in these threads'.
        threading.stack_size(4 * limits.COMPILE_STACK_BYTES)
        # Too few to take every sandbox, so one tenant's hostile constraints hold up only its own.
        new_threads = partial(ThreadPoolExecutor, MAX_PROCESSES - 1, "compile")
        self._threads_by_tenant = defaultdict[int, ThreadPoolExecutor](new_threads)
        self._large_load_thread = ThreadPoolExecutor(1, "load")
        self._next_large_load_time = 0.0

        self._submit(self._warm, tenant=0)

    def get(self, constraint: Constraint, tenant: int = 0) -> Future[Entry]:
        """Callers who ask while the constraint is still compiling share the one compilation."""
        key = _Key(constraint, tenant)
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
                found: Future[Entry] = Future()
                entry = self._entries[key]
                found.set_result(entry)
                if entry.compiled.form.grown_bytes:
                    self._evict_down_to(self.max_bytes)
                return found
            if key in self._compiling:
                future = self._compiling[key].join()
                if not future.cancelled():
                    return future
            task = SharedTask(partial(self._compile_and_keep, key))
            self._compiling[key] = task
            future = task.join()
            self._threads_by_tenant[tenant].submit(self._run_compilation, key, task)
            return future

    def check(self, entry: Entry, texts: list[str], tenant: int = 0) -> Future[list[bool]]:
        """Find, for each text, whether decoding could have produced it."""
        characters = sum(map(len, texts))
        seconds = limits.COMPILE_SECONDS
        seconds += len(texts) * limits.CHECK_SECONDS_PER_TEXT
        seconds += characters * limits.CHECK_SECONDS_PER_CHARACTER
        job = Job(Compiler.check, (entry.blueprint, texts), seconds)
        return self._submit(partial(self._sandbox.run, job), tenant)

    def first_plan(self, entry: Entry, bans: Bans, tenant: int = 0) -> Future[Plan]:
        """Find a whole text that avoids the bans."""
        job = Job(Compiler.first_plan, (entry.blueprint.pickled_form, bans))
        return self._submit(partial(self._sandbox.run, job), tenant)

    def close(self) -> None:
        for threads in self._threads_by_tenant.values():
            threads.shutdown(cancel_futures=True)
        self._large_load_thread.shutdown()
        self._sandbox.close()

    def _submit[T](self, work: Callable[[threading.Event], T], tenant: int) -> Future[T]:
        task = SharedTask(work)
        future = task.join()
        self._threads_by_tenant[tenant].submit(task.run)
        return future

    def _warm(self, cancelled: threading.Event) -> None:
        """Start a sandbox and load the usual engine before a request needs them."""
        self._compile(Constraint("json", "true"), cancelled)

    def _run_compilation(self, key: _Key, task: SharedTask[Entry]) -> None:
        task.run()
        with self._lock:
            if self._compiling.get(key) is task:  # a cancelled task may have been replaced
                del self._compiling[key]

    def _compile_and_keep(self, key: _Key, cancelled: threading.Event) -> Entry:
        entry = self._compile(key.constraint, cancelled)
        with self._lock:
            self._entries.setdefault(key, entry)
            self._evict_down_to(self.max_bytes)
        return entry

    def _compile(self, constraint: Constraint, cancelled: threading.Event) -> Entry:
        blueprint = self._make_blueprint(constraint, cancelled)
        with self._engine_locks[blueprint.engine]:
            engine = self._get_engine(blueprint.engine)
        if blueprint.size < limits.LARGE_COMPILED_BYTES:
            compiled = blueprint.load(engine)
        else:
            compiled = self._large_load_thread.submit(self._load_large, blueprint, engine).result()
        return Entry(blueprint, compiled)

    def _make_blueprint(self, constraint: Constraint, cancelled: threading.Event) -> Blueprint:
        """An engine that crashes or stalls ends the job, so the next gets a job of its own."""
        ruled_out = frozenset[EngineName]()
        for _ in range(_JOBS_WITH_ENGINES):
            job = Job(Compiler.compile, (constraint, self._only_engine, ruled_out))
            try:
                return self._sandbox.run(job, cancelled)
            except EngineOverwhelmedError as error:
                ruled_out |= error.engines
        return self._sandbox.run(Job(Compiler.compile, (constraint, "cursor")), cancelled)

    def _load_large(self, blueprint: Blueprint, engine: Engine) -> Compiled:
        """On the one thread, each reuses the memory of those that were evicted for it."""
        time.sleep(max(self._next_large_load_time - time.monotonic(), 0))
        with self._lock:
            self._evict_down_to(self.max_bytes - blueprint.size)
        started = time.thread_time()
        compiled = blueprint.load(engine)
        load_seconds = time.thread_time() - started
        # Loading holds the GIL, so the step loop gets as long again before the next.
        self._next_large_load_time = time.monotonic() + load_seconds
        return compiled

    def _evict_down_to(self, max_bytes: int) -> None:
        """Sizes are summed afresh, as forms grow while they are used."""
        self.bytes_used = sum(_size(key, entry) for key, entry in self._entries.items())
        while self._entries and self.bytes_used > max_bytes:
            key, entry = self._entries.popitem(last=False)
            self.bytes_used -= _size(key, entry)


def _size(key: _Key, entry: Entry) -> int:
    return entry.compiled.size + entry.compiled.form.grown_bytes + len(key.constraint.source)
