"""Real servers, and other things that several test modules need."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

ROOT = Path(__file__).parents[1]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENGINES = ["llguidance", "xgrammar", "outlines-core"]


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


PERSON = record(name={"type": "string"}, year={"type": "integer"})
ADA = {"prompt": "Ada Lovelace was born in 1815.", "schema": PERSON, "temperature": 0}
ENDLESS = {"prompt": "Tell a long story.", "regex": "[a-z ]{7000}", "temperature": 1.5, "seed": 1}


def stalling_grammar(number=0):
    """Compiling it takes minutes and little memory. Different numbers give different grammars."""
    return f"root ::= letter{{{90_000 + number}}}\nletter ::= " + " | ".join(['"a"'] * 3000)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


class Server(httpx.Client):
    def __init__(self, process, log, url):
        super().__init__(base_url=url, timeout=120, limits=httpx.Limits(max_connections=None))
        self.process, self.log, self.url = process, log, url

    def generate(self, **body):
        kind = next(name for field, name in KINDS.items() if field in body)
        return self.post(f"/generate/{kind}", json=body)

    def ok(self, **body):
        reply = self.generate(**body)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def events(self, **body):
        reply = self.generate(**body, stream=True)
        assert reply.status_code == 200, reply.text
        assert reply.headers["content-type"].startswith("text/event-stream")
        return [
            (name, json.loads(data))
            for name, data in re.findall(r"event: (.*)\ndata: (.*)\n\n", reply.text)
        ]

    def health(self):
        return self.get("/health").json()


KINDS = {"schema": "json", "regex": "regex", "grammar": "grammar", "choices": "choice"}


def error_of(reply, status=422):
    assert reply.status_code == status, reply.text
    error = reply.json()["error"]
    assert {"message", "type", "code", "param"} <= set(error)
    return error


@contextmanager
def running_server(*options, env=None, command=(sys.executable, "-P", "-m", "castwell"), cwd=None):
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log")).open("w") as output:
        arguments = [*command, "serve", "--port", "0", *map(str, options)]
        environment = {**os.environ, "CASTWELL_MODEL": MODEL, **(env or {})}
        process = subprocess.Popen(
            arguments, stdout=output, stderr=output, env=environment, cwd=cwd
        )
        try:
            announced = re.compile(r"curl (http://[^/]+)")
            wait_until(lambda: announced.search(log.read_text()) or process.poll() is not None, 300)
            assert process.poll() is None, log.read_text()
            with Server(process, log, announced.search(log.read_text())[1]) as server:
                yield server
        finally:
            process.terminate()
            process.wait(60)
