"""Everything that a client raises is a CastwellError."""

import msgspec

CLOSED = "the client is closed"


class CastwellError(Exception):
    """`code` is one of those in docs/api.md, if the server gave one. `param` is the field at fault.

    `text` is what the model had written, where there is any.
    """

    def __init__(
        self,
        message: str,
        code: str | None = None,
        param: str | None = None,
        text: str | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.param = param
        self.text = text


class StartError(CastwellError):
    """The model cannot be started."""


class AccessError(CastwellError):
    """The server refused the key, or the name by which it was called."""


class RequestError(CastwellError):
    """This request cannot be answered as it is."""


class ConstraintError(RequestError):
    """The constraint is malformed, unsatisfiable or too complex."""


class IncompleteError(RequestError):
    """The budget ended before the text was complete, or the model looped."""


class ValidationError(RequestError):
    """The text meets the type's schema, but one of the type's own validators refused it."""


class ServerError(CastwellError):
    """The server failed on this request."""


class UnavailableError(CastwellError):
    """No server gave an answer."""

    may_pass = False  # whether it is worth trying again


class BusyError(UnavailableError):
    """The server's queue is full."""

    retry_seconds = 1.0


class ErrorDetail(msgspec.Struct):
    message: str
    code: str | None = None
    param: str | None = None
    text: str | None = None


_BY_CODE: dict[str | None, type[CastwellError]] = {
    "invalid_constraint": ConstraintError,
    "unsatisfiable_constraint": ConstraintError,
    "constraint_too_complex": ConstraintError,
    "engine_unavailable": ConstraintError,
    "max_tokens_reached": IncompleteError,
}
_BY_STATUS: dict[int, type[CastwellError]] = {
    400: RequestError,
    401: AccessError,
    403: AccessError,
    413: RequestError,
    422: RequestError,
    429: BusyError,
    500: ServerError,
}
_PASSING_STATUSES = (408, 500, 502, 503, 504)


def error_for(status: int, detail: ErrorDetail) -> CastwellError:
    """Return the exception for one of the service's own errors."""
    kind = _BY_CODE.get(detail.code) or _BY_STATUS.get(status, UnavailableError)
    error = kind(detail.message, detail.code, detail.param, detail.text)
    if isinstance(error, UnavailableError):
        error.may_pass = status in _PASSING_STATUSES
    return error


def unexpected_reply(status: int, content: bytes) -> UnavailableError:
    """Return the exception for a reply that is not Castwell's, such as a proxy's."""
    text = " ".join(content[:200].decode(errors="replace").split())
    error = UnavailableError(f"the server answered {status}: {text}")
    error.may_pass = status in _PASSING_STATUSES
    return error
