"""What the models of request bodies are built from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from typing import Any, ClassVar, get_args

from pydantic import BaseModel, ConfigDict, GetCoreSchemaHandler, ValidationError, model_validator
from pydantic_core import CoreSchema, InitErrorDetails, PydanticKnownError, core_schema

from castwell.app.api import limits
from castwell.app.api.foreign import Foreign, Refused, Synonym


class Body(BaseModel):
    """Null means absent. A misspelt field is refused: it must never quietly mean free text."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    foreign: ClassVar[Foreign] = {}

    @model_validator(mode="before")
    @classmethod
    def _own_fields(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        is_required = _requirements(cls)
        own = {}
        for name, value in data.items():
            # The check of a required field says best what belongs there instead of null.
            if name in is_required and (value is not None or is_required[name]):
                own[name] = value
        if len(own) == len(data):
            return own

        others = {
            name: value for name, value in data.items() if name not in own and value is not None
        }
        for name in filter(others.__contains__, cls.foreign):
            value = others.pop(name)
            match cls.foreign[name]:
                case Synonym(own_name):
                    own.setdefault(own_name, value)
                case Refused(cause) as refusal if not refusal.allows(value):
                    raise field_error(name, f"not supported: {cause}")
        # Each unknown field would become an error, and only the first few are reported.
        return own | dict(islice(others.items(), limits.REPORTED_ERRORS))


class History(Body):
    """A piece of a conversation. Clients send replies back whole, with fields of their own."""

    model_config = ConfigDict(extra="ignore")


@cache
def _requirements(body: type[Body]) -> dict[str, bool]:
    return {info.alias or name: info.is_required() for name, info in body.model_fields.items()}


def field_error(name: str, message: str) -> ValidationError:
    """A model's validator raises this to blame one of its fields."""
    details = InitErrorDetails(
        type="value_error", loc=(name,), input=None, ctx={"error": ValueError(message)}
    )
    return ValidationError.from_exception_data(name, [details])


@dataclass(frozen=True, eq=False)
class ByType:
    """Annotates a union of models, of which an object's `type` picks one."""

    default: str | None = None
    refused: Mapping[str, str] = field(default_factory=dict)  # the cause, by type

    def __get_pydantic_core_schema__(self, union: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        members = get_args(union) or (union,)
        by_type = {
            name: member
            for member in members
            for name in get_args(member.model_fields["type"].annotation)
        }

        def with_known_type(data: Any) -> Any:
            if isinstance(data, members):
                return data
            if not isinstance(data, dict):
                raise PydanticKnownError("dict_type")
            name = data.get("type") or self.default
            if not isinstance(name, str) or name not in by_type:
                raise field_error("type", self._why_not(name, list(by_type)))
            return data | {"type": name}

        def member_name(value: Any) -> str:
            """pydantic puts it in an error's location, where a type could be taken for a field."""
            member = by_type[value["type"]] if isinstance(value, dict) else type(value)
            return str(member.__name__)

        choices = {member.__name__: handler.generate_schema(member) for member in members}
        tagged = core_schema.tagged_union_schema(choices, member_name)
        return core_schema.no_info_before_validator_function(with_known_type, tagged)

    def _why_not(self, name: object, known: list[str]) -> str:
        listed = ", ".join(f"`{each}`" for each in known)
        if not isinstance(name, str):
            return f"must be one of {listed}"
        if name in self.refused:
            return f"`{name}` is not supported: {self.refused[name]}"
        return f"`{name}` is not one of {listed}"


def types_refused(cause: str, names: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), cause)
