"""Turns pydantic's errors into one that names fields. Of a union, it speaks of one branch only."""

from dataclasses import dataclass, field
from typing import Any

from pydantic_core import ErrorDetails

from castwell.app.api import limits
from castwell.app.core.errors import ServiceError

_Location = tuple[int | str, ...]

_CAUSES = {
    "extra_forbidden": "unknown field",
    "dict_type": "Input should be an object",
    "model_type": "Input should be an object",
    "model_attributes_type": "Input should be an object",
}


@dataclass
class _Fault:
    location: _Location
    cause: str
    is_mismatch: bool  # the value is of another kind altogether
    path: list[int | str] = field(default_factory=list)
    branches: dict[_Location, int | str] = field(default_factory=dict)  # by the union's location

    @property
    def progress(self) -> tuple[bool, int, list[int]]:
        """The branch that got furthest is the one that the caller meant."""
        indexes = [step for step in self.path if isinstance(step, int)]
        return not self.is_mismatch, len(self.path), indexes


def refusal(problems: list[ErrorDetails], body: dict[str, Any]) -> ServiceError:
    faults = [_fault(problem, body) for problem in problems]
    causes: dict[str, list[str]] = {}  # by path
    for fault in _in_meant_branches(faults):
        causes.setdefault(".".join(map(str, fault.path)), []).append(fault.cause)
    paths = list(causes)[: limits.REPORTED_ERRORS]
    sentences = []
    for path in paths:
        cause = " or ".join(dict.fromkeys(causes[path])).replace(" or Input should be", " or")
        sentences.append(f"`{path}`: {cause}" if path else cause)
    return ServiceError("invalid_request", "; ".join(sentences), paths[0] or None)


def _fault(problem: ErrorDetails, body: dict[str, Any]) -> _Fault:
    """A step of pydantic's location that is not in the body is the name of a union's branch."""
    kind = problem["type"]
    cause = _CAUSES.get(kind) or problem["msg"].removeprefix("Value error, ")
    location = problem["loc"]
    fault = _Fault(location, cause, is_mismatch=kind.endswith("_type") or kind == "literal_error")
    value: Any = body
    for depth, step in enumerate(location):
        # Only these errors can be about a field that is not there.
        may_be_absent = depth == len(location) - 1 and (kind == "missing" or step == "type")
        if _has(value, step):
            value = value[step]
            fault.path.append(step)
        elif depth == 0 or may_be_absent:
            fault.path.append(step)
        else:
            fault.branches[location[:depth]] = step
    return fault


def _has(value: Any, step: int | str) -> bool:
    if isinstance(value, list):
        return isinstance(step, int) and step < len(value)
    return isinstance(value, dict) and step in value


def _in_meant_branches(faults: list[_Fault]) -> list[_Fault]:
    furthest: dict[_Location, _Fault] = {}
    for fault in sorted(faults, key=lambda fault: fault.progress, reverse=True):
        for union in fault.branches:
            furthest.setdefault(union, fault)

    def is_meant(fault: _Fault, union: _Location) -> bool:
        best = furthest[union]
        fits_no_branch = best.is_mismatch and len(best.location) == len(union) + 1
        return fits_no_branch or best.branches[union] == fault.branches[union]

    return [fault for fault in faults if all(is_meant(fault, union) for union in fault.branches)]
