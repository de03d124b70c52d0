"""Why a request got no answer. docs/api.md lists the codes."""

from castwell.models.protocol import Failed

_MAX_MESSAGE = 2000  # characters; it may quote what the caller sent

# The failures of a worker or of the queue for which no field of the request is to blame.
_SERVER_FAULTS = frozenset(
    [
        "compiler_killed",
        "deadline_exceeded",
        "internal_error",
        "overloaded",
        "shutting_down",
        "worker_died",
        "worker_died_twice",
    ]
)


class ServiceError(Exception):
    def __init__(
        self, code: str, message: str, param: str | None = None, text: str | None = None
    ) -> None:
        """`param` is the field at fault, and `text` what was written before the budget ended."""
        self.code = code
        self.message = _shortened(message)
        self.param = param and _shortened(param)
        self.text = text
        self.retry_seconds = 1
        super().__init__(self.message)

    @classmethod
    def of(cls, failed: Failed, constraint_param: str | None = None) -> ServiceError:
        param = failed.param
        if param is None and failed.code not in _SERVER_FAULTS:
            param = constraint_param
        return cls(failed.code, failed.message, param, failed.text)


def _shortened(text: str) -> str:
    if len(text) <= _MAX_MESSAGE:
        return text
    half = _MAX_MESSAGE // 2
    return f"{text[:half]} ... {text[-half:]}"
