"""Compiled constraints, the least recently used of which make way when they take too many bytes."""

import threading
from collections import OrderedDict, defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import NamedTuple

from grammars.compiler import Blueprint, Compiler
from grammars.constraint import Constraint
from grammars.engines import EngineName, load_engine
from grammars.guide import Compiled
from grammars.sandbox import MOST_PROCESSES, Sandbox
from grammars.vocabulary import Vocabulary

_Key = tuple[Constraint, int]


class Entry(NamedTuple):
    blueprint: Blueprint
    compiled: Compiled


class GrammarCache:
    def __init__(self, vocabulary: Vocabulary, most_bytes: int, only_engine: EngineName | None = None) -> None:
        self._most_bytes = most_bytes
        self._sandbox = Sandbox(vocabulary, only_engine)
        # By tenant, and too few to take every sandbox: one tenant's hostile constraints hold up only its own.
        self._threads = defaultdict[int, ThreadPoolExecutor](partial(ThreadPoolExecutor, MOST_PROCESSES - 1, "compile"))
        self._engine = cache(partial(load_engine, vocabulary=vocabulary))
        self._engine_lock, self._lock = threading.Lock(), threading.Lock()
        self._entries: OrderedDict[_Key, Future[Entry]] = OrderedDict()
        self._sizes: dict[_Key, int] = {}
        self.bytes_used = 0
        self._threads[0].submit(self._sandbox.warm)

    def get(self, constraint: Constraint, tenant: int = 0) -> Future[Entry]:
        """Callers who ask while it is still compiling share the one future. Tenants share no entry."""
        key = constraint, tenant
        with self._lock:
            if key not in self._entries:
                self._entries[key] = self._threads[tenant].submit(self._compile, key)
            self._entries.move_to_end(key)
            return self._entries[key]

    def check(self, entry: Entry, texts: list[str], tenant: int = 0) -> Future[list[bool]]:
        return self._threads[tenant].submit(
            lambda: self._sandbox.run(Compiler.check, entry.blueprint, texts) if texts else []
        )

    def _compile(self, key: _Key) -> Entry:
        constraint, _ = key
        try:
            blueprint = self._sandbox.run(Compiler.compile, constraint)
            with self._engine_lock:
                engine = self._engine(blueprint.engine)
            compiled = blueprint.load(engine)
        except BaseException:
            with self._lock:
                del self._entries[key]
            raise
        with self._lock:
            self._sizes[key] = compiled.size + len(constraint.source)
            self.bytes_used += self._sizes[key]
            while self.bytes_used > self._most_bytes:
                oldest = next(known for known in self._entries if known in self._sizes)
                del self._entries[oldest]
                self.bytes_used -= self._sizes.pop(oldest)
        return Entry(blueprint, compiled)

    def close(self) -> None:
        for threads in self._threads.values():
            threads.shutdown(cancel_futures=True)
        self._sandbox.close()
