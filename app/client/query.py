"""A constraint with its options: makes the body for each prompt, and reads the replies."""

import mimetypes
from base64 import b64encode
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from castwell.app.client.connection import decode
from castwell.app.client.errors import ConstraintError, RequestError, ValidationError
from castwell.app.client.transport import Operation
from castwell.app.client.types import (
    Document,
    Event,
    ExtractOptions,
    FieldEvent,
    Options,
    Prompt,
    ReasoningEvent,
    Result,
    TextEvent,
)

_OPERATIONS: dict[str, Operation] = {
    "schema": "json",
    "regex": "regex",
    "grammar": "grammar",
    "name": "grammar",
    "choices": "choice",
}
_EVENTS: dict[str, type[Event]] = {
    "token": TextEvent,
    "reasoning": ReasoningEvent,
    "field": FieldEvent,
}


class Query:
    def __init__(self, schema: object, options: Options | ExtractOptions) -> None:
        """`schema` is None, a JSON Schema, or a type that pydantic can validate."""
        self._type = None
        if not isinstance(schema, dict | bool | str | None):
            self._type = _Type(schema)
            schema = self._type.schema
        fields = {"temperature": 0, "schema": schema, **options}
        self.fields = {name: value for name, value in fields.items() if value is not None}
        if "stream" in self.fields:
            raise RequestError("for a stream, call `stream`", "invalid_request", "stream")
        constraints = [name for name in _OPERATIONS if name in self.fields]
        if len(constraints) != 1:
            message = "give exactly one of a schema, `regex`, `grammar`, `name` and `choices`"
            raise RequestError(message, "invalid_request")
        self.operation = _OPERATIONS[constraints[0]]

    def body(self, prompt: Prompt) -> dict[str, Any]:
        if isinstance(prompt, str):
            return {**self.fields, "prompt": str(prompt)}  # msgspec takes no subclass, as numpy's
        if isinstance(prompt, list | tuple):
            return {**self.fields, "messages": prompt}
        message = f"a prompt is a str or a list of messages, not {type(prompt).__name__}"
        raise RequestError(message, "invalid_request", "prompt")

    def typed[R: Result[Any]](self, result: R) -> R:
        if self._type is None:
            return result
        return replace(result, value=self._type.validate(result.text))

    def event(self, name: str, data: bytes) -> Event | Result[Any] | None:
        """Return None for a kind of event that a newer server has added."""
        if name == "done":
            return self.typed(decode(data, Result[Any]))
        if name not in _EVENTS:
            return None
        return decode(data, _EVENTS[name])


def document_field(document: Document) -> dict[str, str]:
    """Return the field of `/extract` that holds it."""
    if isinstance(document, str):
        return {"text": str(document)}
    media_type = None
    if isinstance(document, PathLike):
        media_type, _ = mimetypes.guess_file_type(document)
        try:
            document = Path(document).read_bytes()
        except OSError as error:
            message = f"cannot read {error.filename}: {error.strerror}"
            raise RequestError(message, "invalid_request", "file") from None
    if not isinstance(document, bytes):
        message = f"a document is a str, bytes or a Path, not {type(document).__name__}"
        raise RequestError(message, "invalid_request", "file")
    return {"file": f"data:{media_type or ''};base64,{b64encode(document).decode()}"}


class _Type:
    def __init__(self, kind: Any) -> None:
        from pydantic import PydanticUserError, TypeAdapter

        try:
            self._adapter = TypeAdapter[Any](kind)
            self.schema = self._adapter.json_schema()
        except PydanticUserError as error:
            message = f"{kind!r} has no JSON Schema: {error.message}"
            raise ConstraintError(message, "invalid_constraint", "schema") from error

    def validate(self, text: str) -> Any:
        try:
            return self._adapter.validate_json(text)
        except ValueError as error:
            raise ValidationError(str(error), text=text) from error
