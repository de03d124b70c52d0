"""A stand-in for the server, or for a proxy before it, whose answers a test decides."""

import json
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def table(count, word="row"):
    return "id,text\n" + "".join(f"{number},{word} {number}\n" for number in range(count))


def replying(value):
    usage = {"prompt_tokens": 1, "cached_tokens": 0, "completion_tokens": 1}
    reply = {"value": value, "text": json.dumps(value), "finish_reason": "stop", "closed": []}
    return 200, json.dumps(reply | {"usage": usage, "confidence": {"/name": 0.5}}), {}


def echo(prompt):
    return replying({"name": prompt, "year": 1815})


def failing(times, status, text="<html>\n<h1>Sorry</h1>", headers=None):
    """Return answers that fail each prompt so many times before they succeed."""
    tries = Counter()

    def answer(prompt):
        tries[prompt] += 1
        if tries[prompt] <= times:
            return status, text, headers or {}
        return echo(prompt)

    return answer


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/grammars/check":
            status, text, headers = self.server.check()
        else:
            prompt = body.get("prompt") or body.get("text") or body["messages"][-1]["content"]
            self.server.bodies.append(body)
            self.server.prompts.append(prompt)
            status, text, headers = self.server.answer(prompt)
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in {"Content-Length": len(text.encode()), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


class StandIn(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.bodies = []
        self.prompts = []
        self.check = lambda: (200, "{}", {})
        self.answer = echo

    def handle_error(self, request, client_address):
        """A job that stops leaves requests half sent, and its own output is what is tested."""


@contextmanager
def running_stand_in():
    with StandIn() as stand_in:
        threading.Thread(target=stand_in.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield stand_in
        finally:
            stand_in.shutdown()
