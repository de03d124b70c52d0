"""Errors in Anthropic's shape."""

from functools import partial
from typing import Any, Literal

from litestar import Request, Response
from litestar.datastructures import Headers
from pydantic import BaseModel, Field

from castwell.app.api.errors import ErrorDetail, error_body, status_of
from castwell.app.api.replies import Json
from castwell.app.core.errors import ServiceError
from castwell.app.http.errors import error_response
from castwell.app.http.exchange import exchange_of

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    429: "rate_limit_error",
    500: "api_error",
    503: "overloaded_error",
    504: "timeout_error",
}


class AnthropicErrorDetail(ErrorDetail):
    type: str = Field(description="Anthropic's class of error.")


class AnthropicErrorBody(BaseModel):
    type: Literal["error"]
    error: AnthropicErrorDetail
    request_id: str = Field(description="Also in the Request-Id header.")


def speaks_anthropic(scope: Any) -> bool:
    """`/v1/models` is in both APIs, and there only the header tells them apart."""
    if "/v1/models" in scope["path"]:
        return "anthropic-version" in Headers.from_scope(scope)
    return "/v1/messages" in scope["path"]


def anthropic_error_body(request_id: str, error: ServiceError) -> Json:
    detail: Json = error_body(error)["error"]
    detail["type"] = _TYPES.get(status_of(error), "invalid_request_error")
    if error.param == "thread":  # the SDK's tool runner then sends the whole conversation instead
        detail["details"] = {"error_code": "thread_unsupported_request"}
    return {"type": "error", "error": detail, "request_id": request_id}


def anthropic_error_response(request: Request[Any, Any, Any], raised: Exception) -> Response[Any]:
    request_id = exchange_of(request.scope).caller.id
    response = error_response(request, raised, partial(anthropic_error_body, request_id))
    if response.status_code == 422:  # Anthropic's API has none, so its clients look for a 400
        response.status_code = 400
    return response
