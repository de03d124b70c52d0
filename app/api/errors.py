"""Every error has a status, and one body: `{"error": {"message", "type", "code", "param"}}`."""

from pydantic import BaseModel, Field

from castwell.app.core.errors import ServiceError

# Any other code is a 422, which the OpenAI SDK does not retry.
_STATUSES = {
    "invalid_api_key": 401,
    "host_not_allowed": 403,
    "model_not_found": 404,
    "body_timeout": 408,
    "overloaded": 429,
    "internal_error": 500,
    "worker_died_twice": 500,
    "compiler_killed": 503,
    "not_ready": 503,
    "shutting_down": 503,
    "worker_died": 503,
    "deadline_exceeded": 504,
}


class ErrorDetail(BaseModel):
    message: str = Field(description="Says what went wrong.")
    type: str = Field(description="OpenAI's class of error.")
    code: str = Field(description="Names the cause. docs/api.md lists the codes.")
    param: str | None = Field(description="The field at fault, if any.")
    text: str | None = Field(
        None, description="With `max_tokens_reached`, the text as far as it got."
    )


class ErrorBody(BaseModel):
    error: ErrorDetail


class StatusError(ServiceError):
    """An error whose code does not tell its status."""

    def __init__(self, status: int, message: str, code: str = "invalid_request") -> None:
        super().__init__(code, message)
        self.status = status


def status_of_code(code: str) -> int:
    return _STATUSES.get(code, 422)


def status_of(error: ServiceError) -> int:
    return error.status if isinstance(error, StatusError) else status_of_code(error.code)


def error_body(error: ServiceError) -> dict[str, dict[str, str | None]]:
    status = status_of(error)
    kind = "invalid_request_error"
    if status == 429:
        kind = "rate_limit_error"
    elif status >= 500:
        kind = "server_error"
    detail = {"message": error.message, "type": kind, "code": error.code, "param": error.param}
    if error.text is not None:
        detail["text"] = error.text
    return {"error": detail}
