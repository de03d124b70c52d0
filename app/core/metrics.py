"""Prometheus metrics. Every label takes its values from a fixed list."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from castwell.models.protocol import Done, Load

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()

        def counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(name, description, labels, "castwell", registry=registry)

        def histogram(name: str, description: str) -> Histogram:
            return Histogram(
                name, description, namespace="castwell", buckets=_SECONDS, registry=registry
            )

        self.responses = counter("responses", "HTTP responses.", "route", "status")
        self.errors = counter(
            "errors", "Refusals and failures, those inside a stream included.", "code"
        )
        self.restarts = counter("worker_restarts", "Workers that died or hung.")
        self._tokens = counter(
            "tokens", "Prompt, cached, completion, drafted and accepted tokens.", "kind"
        )
        self._grammars = counter(
            "grammar_lookups", "Lookups in the cache of compiled constraints.", "result"
        )
        self._closes = counter("early_closes", "Constrained answers that the budget ended.")
        self._first_token = histogram(
            "first_token_seconds", "From reaching a worker to the first token."
        )
        self._latency = histogram(
            "generation_seconds", "From entering the queue to the last token."
        )

    def watch(self, load: Callable[[], Load]) -> None:
        descriptions = (
            "Requests in a batch.",
            "Requests in the queue.",
            "KV cache pages that requests hold.",
        )
        for name, description in zip(Load.__struct_fields__, descriptions, strict=True):
            gauge = Gauge(name, description, namespace="castwell", registry=self.registry)
            gauge.set_function(lambda name=name: getattr(load(), name))  # type: ignore[misc]

    def record(self, done: Done, seconds: float) -> None:
        usage, effort = done.usage, done.effort
        counts = (
            usage.prompt_tokens,
            usage.cached_tokens,
            usage.completion_tokens,
            effort.drafted,
            effort.accepted,
        )
        for kind, count in zip(
            ("prompt", "cached", "completion", "drafted", "accepted"), counts, strict=True
        ):
            self._tokens.labels(kind).inc(count)
        if done.engine:
            self._grammars.labels("hit" if effort.grammar_was_cached else "miss").inc()
            self._closes.inc(done.finish_reason == "length")
        self._first_token.observe(effort.first_token_seconds)
        self._latency.observe(seconds)
