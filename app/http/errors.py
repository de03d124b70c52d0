"""Turns whatever a route raises into a response."""

import logging
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from litestar import MediaType, Request, Response
from litestar.exceptions import HTTPException
from litestar.openapi import ResponseSpec

from castwell.app.api.errors import ErrorBody, StatusError, error_body, status_of
from castwell.app.core.errors import ServiceError
from castwell.app.http.exchange import exchange_of

_log = logging.getLogger("castwell")

ERROR_RESPONSES = {
    status: ResponseSpec(ErrorBody, generate_examples=False, description=HTTPStatus(status).phrase)
    for status in (400, 408, 413, 422, 429, 503)
}


def error_response(
    request: Request[Any, Any, Any],
    raised: Exception,
    body_of: Callable[[ServiceError], object] = error_body,
) -> Response[Any]:
    exchange = exchange_of(request.scope)
    error = _as_service_error(raised, exchange.caller.id)
    exchange.error_code = error.code
    status = status_of(error)
    if error.code == "context_length_exceeded" and "/v1/" in request.scope["path"]:
        status = 400  # as at OpenAI and Anthropic; LangChain looks for the code under no other
    headers = {}
    if status in (429, 503):
        headers["Retry-After"] = str(error.retry_seconds)
    if error.code in ("worker_died_twice", "deadline_exceeded"):
        headers["X-Should-Retry"] = "false"  # the OpenAI SDK obeys this
    if error.code == "body_timeout":
        headers["Connection"] = "close"
    return Response(body_of(error), status_code=status, headers=headers, media_type=MediaType.JSON)


def _as_service_error(error: Exception, request_id: str) -> ServiceError:
    if isinstance(error, ServiceError):
        return error
    if isinstance(error, RecursionError):
        return StatusError(400, "the body is nested too deeply")
    if isinstance(error, HTTPException):
        if error.status_code < 500:
            code = HTTPStatus(error.status_code).name.lower()
            return StatusError(error.status_code, error.detail, code)
        if "client disconnected" in error.detail:  # Litestar calls this a 500
            message = "the client left before it had sent the whole body"
            return StatusError(400, message, "client_disconnected")
    _log.error("a route failed", exc_info=error, extra={"fields": {"request_id": request_id}})
    return ServiceError("internal_error", f"the server failed with {type(error).__name__}")
