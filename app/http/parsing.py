"""Turns a body's bytes into a route's model, at a cost that is known beforehand."""

from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
import numpy as np
from pydantic import BaseModel, ValidationError, ValidationInfo

from castwell.app.http import limits
from castwell.app.http.errors import ApiError

_Model = TypeVar("_Model", bound=BaseModel)

_SEPARATORS = b",[{"  # one comes before each value but the outermost


def count_values(json: bytes) -> int:
    """Count without decoding. An empty array or object counts twice."""
    unescaped = json.replace(b"\\\\", b"").replace(b'\\"', b"")
    characters = np.frombuffer(unescaped, np.uint8)
    outside_strings = characters[~np.logical_xor.accumulate(characters == ord('"'))]
    return 1 + sum(int(np.count_nonzero(outside_strings == separator)) for separator in _SEPARATORS)


def refuse_too_many(values: int) -> None:
    if values > limits.VALUES:
        raise ApiError(
            "invalid_request", f"the body has more than {limits.VALUES:,} JSON values", status=413
        )


@dataclass
class _Tally:
    decoded: int
    dropped: int = 0


def counted(json: object, info: ValidationInfo) -> object:
    """Validates a string that holds JSON and is about to be decoded: its values are the body's too."""
    if isinstance(json, str) and info.context:
        info.context.decoded += count_values(json.encode())
        refuse_too_many(info.context.decoded)
    return json


def as_json_text(value: object, info: ValidationInfo) -> str | None:
    """Validates JSON that only the worker reads, so that it is held as text while the request waits."""
    if value is None or isinstance(value, str):
        return value
    json = msgspec.json.encode(value)
    if info.context:
        info.context.dropped += count_values(json)
    return json.decode()


def parse(body: bytes, values: int, model: type[_Model]) -> tuple[_Model, int]:
    """`values` is how many the body has. Also return how many the model holds."""
    if not body or body.isspace():
        raise ApiError("invalid_request", "the body is empty; send a JSON object", status=400)
    tally = _Tally(values)
    try:
        decoded = msgspec.json.decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ApiError(
            "invalid_request", f"the body is not valid JSON: {error}", status=400
        ) from None
    if not isinstance(decoded, dict):
        raise ApiError("invalid_request", "the body must be a JSON object")
    try:
        return model.model_validate(decoded, context=tally), tally.decoded - tally.dropped
    except ValidationError as error:
        problems = error.errors(include_url=False, include_context=False, include_input=False)
    raise _refusal(problems[: limits.REPORTED_ERRORS])


def _refusal(problems: list[Any]) -> ApiError:
    places = [".".join(map(str, problem["loc"])) for problem in problems]
    sentences = []
    for place, problem in zip(places, problems, strict=True):
        cause = "unknown field" if problem["type"] == "extra_forbidden" else problem["msg"]
        cause = cause.removeprefix("Value error, ")
        sentences.append(f"`{place}`: {cause}" if place else cause)
    return ApiError("invalid_request", "; ".join(sentences), places[0] or None)
