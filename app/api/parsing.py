"""Turns a body's bytes into its model, at a cost that is known beforehand."""

from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from pydantic import BaseModel, ValidationError, ValidationInfo

from castwell.app.api import limits
from castwell.app.api.errors import StatusError
from castwell.app.api.refusals import refusal
from castwell.app.core.errors import ServiceError

_NOT_BRACKETS = bytes(byte for byte in range(256) if byte not in b"[{]}")
_DEPTH_CHANGES = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # 1 and -1, as int8


def count_values(json: bytes, max_depth: int = limits.NESTING) -> int:
    """Count without decoding, and refuse deep nesting. An empty array or object counts twice."""
    unescaped = json.replace(b"\\\\", b"").replace(b'\\"', b"")
    characters = np.frombuffer(unescaped, np.uint8)
    is_in_string = np.logical_xor.accumulate(characters == ord('"'))
    outside = characters[~is_in_string].tobytes()
    openers = outside.count(b"[") + outside.count(b"{")
    if openers > max_depth and _depth(outside) > max_depth:
        raise StatusError(400, f"the body is nested more than {max_depth:,} deep")
    # A comma or an opening bracket comes before each value but the outermost.
    return 1 + openers + outside.count(b",")


def _depth(structure: bytes) -> int:
    """Decoders stop only at the end of the stack, which leaves none for what reads the result."""
    brackets = structure.translate(_DEPTH_CHANGES, delete=_NOT_BRACKETS)
    changes = np.frombuffer(brackets[: 2 * limits.VALUES], np.int8)  # more are refused anyway
    return int(changes.cumsum().max())


def refuse_too_many(values: int) -> None:
    if values > limits.VALUES:
        raise StatusError(413, f"the body has more than {limits.VALUES:,} JSON values")


@dataclass
class _Tally:
    decoded: int
    dropped: int = 0


def counted(json: object, info: ValidationInfo) -> object:
    """A validator for a string of JSON that is about to be decoded. Its values count too."""
    if isinstance(json, str) and info.context:
        info.context.decoded += count_values(json.encode())
        refuse_too_many(info.context.decoded)
    return json


def as_json_text(value: object, info: ValidationInfo) -> str | None:
    """A validator for JSON that only the worker reads. It is held as text, which is smaller."""
    if value is None or isinstance(value, str):
        return value
    json = msgspec.json.encode(value)
    if info.context:
        info.context.dropped += count_values(json)
    return json.decode()


def parse[M: BaseModel](body: bytes, values: int, model: type[M]) -> tuple[M, int]:
    """`values` is how many the body has. Also return how many the model holds."""
    tally = _Tally(values)
    result = _validate(_decode(body), model, tally)
    if isinstance(result, ServiceError):
        raise result  # out here, it does not keep the decoded body alive
    return result, tally.decoded - tally.dropped


def _validate[M: BaseModel](
    decoded: dict[str, Any], model: type[M], tally: _Tally
) -> M | ServiceError:
    try:
        return model.model_validate(decoded, context=tally)
    except ValidationError as error:
        problems = error.errors(include_url=False, include_context=False, include_input=False)
        return refusal(problems, decoded)


def _decode(body: bytes) -> dict[str, Any]:
    if not body or body.isspace():
        raise StatusError(400, "the body is empty; send a JSON object")
    try:
        decoded = msgspec.json.decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise StatusError(400, f"the body is not valid JSON: {error}") from None
    if not isinstance(decoded, dict):
        raise ServiceError("invalid_request", "the body must be a JSON object")
    return decoded
