"""Every error leaves in one shape: `{"error": {"message", "type", "code", "param"}}`."""

import logging
from http import HTTPStatus
from typing import Any

from litestar import Request, Response
from litestar.exceptions import HTTPException
from litestar.openapi import ResponseSpec
from pydantic import BaseModel, Field

from castwell.app.http.tracing import TRACE
from castwell.models.protocol import Failed

_log = logging.getLogger("castwell")

# Any other code is a 422, which the OpenAI SDK does not retry.
_STATUSES = {
    "deadline_exceeded": 504,
    "worker_died_twice": 500,
    "shutting_down": 503,
    "invalid_api_key": 401,
    "host_not_allowed": 403,
    "model_not_found": 404,
    "body_timeout": 408,
    "overloaded": 429,
    "internal_error": 500,
    "not_ready": 503,
    "worker_died": 503,
    "compiler_killed": 503,
}
_LONGEST_MESSAGE = 2000  # it may quote what the caller sent


class ErrorDetail(BaseModel):
    message: str
    type: str
    code: str
    param: str | None
    text: str | None = Field(
        None, description="With `max_tokens_reached`, the text as far as it got."
    )


class ErrorBody(BaseModel):
    error: ErrorDetail


ERROR_RESPONSES = {
    status: ResponseSpec(ErrorBody, generate_examples=False, description=HTTPStatus(status).phrase)
    for status in (400, 408, 413, 422, 429, 503)
}


def _shortened(text: str) -> str:
    half = _LONGEST_MESSAGE // 2
    return text if len(text) <= _LONGEST_MESSAGE else f"{text[:half]} ... {text[-half:]}"


class ApiError(Exception):
    retry_seconds = 1

    def __init__(
        self,
        code: str,
        message: str,
        param: str | None = None,
        text: str | None = None,
        status: int | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        message = _shortened(message)
        param = param and _shortened(param)
        self.status = status or _STATUSES.get(code, 422)
        kind = (
            "server_error"
            if self.status >= 500
            else "rate_limit_error"
            if self.status == 429
            else None
        )
        error = {
            "message": message,
            "type": kind or "invalid_request_error",
            "code": code,
            "param": param,
        }
        self.body = {"error": error if text is None else {**error, "text": text}}

    @classmethod
    def of(cls, failed: Failed, constraint_field: str | None) -> "ApiError":
        param = failed.param or (constraint_field if failed.code not in _STATUSES else None)
        return cls(failed.code, failed.message, param, failed.text)


def error_response(_: Request[Any, Any, Any], error: Exception) -> Response[Any]:
    api_error = error if isinstance(error, ApiError) else _translated(error)
    headers = (
        {"Retry-After": str(api_error.retry_seconds)} if api_error.status in (429, 503) else {}
    )
    if api_error.code in ("worker_died_twice", "deadline_exceeded"):
        headers["X-Should-Retry"] = "false"  # the OpenAI SDK obeys this
    if api_error.code == "body_timeout":
        headers["Connection"] = "close"
    TRACE.get().error = api_error.code
    return Response(
        api_error.body, status_code=api_error.status, headers=headers, media_type="application/json"
    )


def _translated(error: Exception) -> ApiError:
    if isinstance(error, RecursionError):
        return ApiError("invalid_request", "the body is nested too deeply", status=400)
    if isinstance(error, HTTPException) and error.status_code < 500:
        return ApiError(
            HTTPStatus(error.status_code).name.lower(), error.detail, status=error.status_code
        )
    if (
        isinstance(error, HTTPException) and "client disconnected" in error.detail
    ):  # Litestar calls this a 500
        return ApiError(
            "client_disconnected", "the client left before it had sent the whole body", status=400
        )
    _log.error("a route failed", exc_info=error, extra={"fields": {"request_id": TRACE.get().id}})
    return ApiError("internal_error", f"the server failed with {type(error).__name__}")
