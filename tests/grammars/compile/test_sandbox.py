"""The pool of sandbox processes."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from castwell.grammars.compile.compiler import Compiler
from castwell.grammars.compile.sandbox import Sandbox
from castwell.grammars.compile.sandbox_jobs import Job
from castwell.grammars.constraint import Constraint
from tests.support import ROOT, wait_until


def process_id(_compiler):
    return os.getpid()


def load_engine(compiler):
    Compiler.compile(compiler, Constraint("grammar", 'root ::= "a" root?'))
    return os.getpid()


def wait_for_file(_compiler, path):
    while not path.exists():
        time.sleep(0.01)
    return os.getpid()


def test_a_busy_process_with_its_own_copy_of_an_engine_ends_too(vocabulary, tmp_path, monkeypatch):
    """The copy takes hundreds of megabytes, which later processes share with the fork server."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT))  # for the jobs above
    sandbox = Sandbox(vocabulary)
    go = tmp_path / "go"

    def run(function, *arguments):
        return sandbox.run(Job(function, arguments), threading.Event())

    with ThreadPoolExecutor(2) as threads:
        try:
            loading = threads.submit(run, load_engine)
            wait_until(lambda: sandbox._idle)  # while the fork server loads the engine too
            busy = threads.submit(run, wait_for_file, go)
            first = loading.result()
            go.touch()
            assert busy.result() == first
            assert run(process_id) != first
        finally:
            go.touch()
            sandbox.close()
