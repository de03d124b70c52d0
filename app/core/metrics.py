"""Prometheus metrics. Every label takes its values from a fixed list."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from castwell.models.protocol import Done, Load

_NAMESPACE = "castwell"
_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.responses = self._counter("responses", "HTTP responses.", "route", "status")
        self.errors = self._counter(
            "errors", "Refusals and failures, those inside a stream included.", "code"
        )
        self.restarts = self._counter("worker_restarts", "Workers that died or hung.")
        self._tokens = self._counter(
            "tokens", "Prompt, cached, completion, drafted and accepted tokens.", "kind"
        )
        self._grammars = self._counter(
            "grammar_lookups", "Lookups in the cache of compiled constraints.", "result"
        )
        self._closes = self._counter("early_closes", "Constrained answers that the budget ended.")
        self._first_token = self._histogram(
            "first_token_seconds", "From reaching a worker to the first token."
        )
        self._latency = self._histogram(
            "generation_seconds", "From entering the queue to the last token."
        )

    def _counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(name, description, labels, _NAMESPACE, registry=self.registry)

    def _histogram(self, name: str, description: str) -> Histogram:
        return Histogram(
            name, description, (), _NAMESPACE, registry=self.registry, buckets=_SECONDS
        )

    def _gauge(self, name: str, description: str, read: Callable[[], int]) -> None:
        Gauge(name, description, (), _NAMESPACE, registry=self.registry).set_function(read)

    def watch(self, load: Callable[[], Load]) -> None:
        self._gauge("running", "Requests in a batch.", lambda: load().running)
        self._gauge("waiting", "Requests in the queue.", lambda: load().waiting)
        self._gauge(
            "cache_pages_in_use",
            "KV cache pages that requests hold.",
            lambda: load().cache_pages_in_use,
        )

    def record(self, done: Done, seconds: float) -> None:
        self._tokens.labels("prompt").inc(done.usage.prompt_tokens)
        self._tokens.labels("cached").inc(done.usage.cached_tokens)
        self._tokens.labels("completion").inc(done.usage.completion_tokens)
        self._tokens.labels("drafted").inc(done.stats.drafted)
        self._tokens.labels("accepted").inc(done.stats.accepted)
        if done.engine:
            self._grammars.labels("hit" if done.stats.grammar_was_cached else "miss").inc()
            if done.finish_reason == "length":
                self._closes.inc()
        self._first_token.observe(done.stats.first_token_seconds)
        self._latency.observe(seconds)
