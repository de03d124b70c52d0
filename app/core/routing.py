"""Picks the worker for a request, so that it finds its constraint and its prefix cached."""

from collections.abc import Hashable

from castwell.app.core.workers import Worker
from castwell.models.chat.prompt import TextPrompt, TokenPrompt
from castwell.models.protocol import Check, Generate, Request

_PREFIX_CHARACTERS = 64
_PREFIX_TOKENS = 16
_SLACK = 4  # requests by which a worker may be busier than the idlest, and still get its usual ones


def choose_worker(workers: list[Worker], tenant: int, request: Request) -> Worker | None:
    """Return None if no worker is ready."""
    usable = [worker for worker in workers if worker.is_responsive]
    if not usable:
        usable = [worker for worker in workers if worker.ready]
    idlest = min(usable, key=lambda worker: len(worker.request_ids), default=None)
    if idlest is None or len(usable) == 1:
        return idlest
    usual = workers[hash((tenant, _affinity(request))) % len(workers)]
    if usual in usable and len(usual.request_ids) <= len(idlest.request_ids) + _SLACK:
        return usual
    return idlest


def _affinity(request: Request) -> Hashable:
    if isinstance(request, Check):
        return request.constraint
    if isinstance(request, Generate) and request.constraint:
        return request.constraint
    if isinstance(request.prompt, TextPrompt):
        return request.prompt.document[:_PREFIX_CHARACTERS]
    if isinstance(request.prompt, TokenPrompt):
        return tuple(request.prompt.tokens[:_PREFIX_TOKENS])
    beginning: str = request.prompt.conversation()[0]["content"]
    return beginning[:_PREFIX_CHARACTERS]
