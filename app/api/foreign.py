"""Classes the fields that other servers take and that a body here does not have."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Ignored:
    """It cannot change the answer."""


@dataclass(frozen=True)
class Refused:
    cause: str
    harmless: tuple[Any, ...] = ()  # values that ask for nothing, as do "" and []

    def allows(self, value: object) -> bool:
        return value in ("", [], *self.harmless)


@dataclass(frozen=True)
class Synonym:
    name: str  # of the body's own field, which wins if both are given


Foreign = dict[str, Ignored | Refused | Synonym]  # by name


def ignored(names: str) -> Foreign:
    return dict.fromkeys(names.split(), Ignored())


def refused(cause: str, names: str = "", /, **harmless: Any) -> Foreign:
    """A keyword names a field too, with the value that is accepted, or a tuple of such values."""
    fields: Foreign = dict.fromkeys(names.split(), Refused(cause))
    for name, values in harmless.items():
        fields[name] = Refused(cause, values if isinstance(values, tuple) else (values,))
    return fields


def synonyms(own_name: str, names: str) -> Foreign:
    return dict.fromkeys(names.split(), Synonym(own_name))
