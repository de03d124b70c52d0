"""Errors of the worker's own, as opposed to those of a constraint."""


class StartError(Exception):
    """The model cannot be served. The message is one sentence for the operator."""


class RequestError(Exception):
    def __init__(
        self, code: str, message: str, param: str | None = None, text: str | None = None
    ) -> None:
        super().__init__(message)
        self.code = code
        self.param = param
        self.text = text
