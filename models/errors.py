"""Errors of the worker's own, as opposed to those of a constraint."""

import logging

from castwell.grammars.constraint import BudgetTooSmallError, ConstraintError, SandboxKilledError
from castwell.models.protocol import Failed

_log = logging.getLogger("castwell")


class StartError(Exception):
    """The model cannot be served. The message is one sentence for the operator."""


class RequestError(Exception):
    def __init__(
        self, code: str, message: str, param: str | None = None, text: str | None = None
    ) -> None:
        super().__init__(message)
        self.code, self.param, self.text = code, param, text


def failure(request_id: str, error: BaseException) -> Failed:
    if isinstance(error, RequestError):
        return Failed(request_id, error.code, str(error), error.param, error.text)
    if isinstance(error, ConstraintError):
        message = str(error).encode(errors="replace").decode()
        return Failed(
            request_id,
            error.code,
            message,
            "max_tokens" if isinstance(error, BudgetTooSmallError) else None,
        )
    if isinstance(error, RecursionError):
        return Failed(request_id, "invalid_request", "the request is nested too deeply")
    if isinstance(error, SandboxKilledError):
        return Failed(request_id, "compiler_killed", str(error))
    _log.error("request %s failed", request_id, exc_info=error)
    return Failed(request_id, "internal_error", f"the server failed with {type(error).__name__}")
