"""The formats that a structural tag is made of. Each is read alone, so a mistake has a pointer."""

import re
from typing import Annotated, Literal

import msgspec
from msgspec import Raw, Struct

from castwell.grammars.constraint import ConstraintError

_Word = Annotated[str, msgspec.Meta(min_length=1)]
_Count = Annotated[int, msgspec.Meta(ge=0)]
_NO_SCHEMA = Raw(b"{}")
_NULL = Raw(b"null")

# These are about a model's token ids, or about a markup other than JSON.
_UNSUPPORTED_TYPES = frozenset(
    {"token", "exclude_token", "any_tokens", "token_triggered_tags", "token_dispatch"}
    | {"qwen_xml_parameter"}
)
_MAX_QUOTED_CHARACTERS = 40


class ConstString(Struct):
    value: str


class JsonSchema(Struct):
    """`any_order` only allows more than is produced, so it is not read."""

    json_schema: Raw
    style: str = "json"
    max_whitespace_cnt: int | None = None
    excludes: list[str] = []


class AnyText(Struct):
    excludes: list[_Word] = []
    max_chars: _Count | None = None
    max_tokens: int | None = None


class InnerGrammar(Struct):
    grammar: str
    syntax: Literal["ebnf", "lark"] = "ebnf"


class Regex(Struct):
    pattern: str


class Sequence(Struct):
    elements: list[Raw]


class Or(Struct):
    elements: Annotated[list[Raw], msgspec.Meta(min_length=1)]


class Tag(Struct):
    """An object for `begin` or `end` is a token."""

    begin: str | dict[str, Raw]
    content: Raw
    end: str | Annotated[list[str], msgspec.Meta(min_length=1)] | dict[str, Raw]


class _Tags(Struct, kw_only=True):
    tags: list[Raw]
    at_least_one: bool = False
    stop_after_first: bool = False


class TriggeredTags(_Tags):
    triggers: list[_Word]
    excludes: list[_Word] = []


class TagsWithSeparator(_Tags):
    separator: str


class Repeat(Struct):
    content: Raw
    min: _Count
    max: Annotated[int, msgspec.Meta(ge=-1)]  # -1 is no limit


class Dispatch(Struct):
    rules: list[tuple[_Word, Raw]]
    loop: bool = True
    excludes: list[_Word] = []


class Structure(Struct):
    """A tag in the legacy shape."""

    begin: str
    end: str
    schema: Raw = _NO_SCHEMA


class Top(Struct):
    """It has a `format`, or else the two fields of the legacy shape."""

    format: Raw = _NULL
    structures: list[Raw] | None = None
    triggers: list[_Word] = []


class _Typed(Struct):
    type: str = "tag"


class _Content(Struct):
    content: Raw


Format = (
    ConstString
    | JsonSchema
    | AnyText
    | InnerGrammar
    | Regex
    | Sequence
    | Or
    | Tag
    | TriggeredTags
    | TagsWithSeparator
    | Repeat
    | Dispatch
)
_FORMATS: dict[str, type[Format]] = {
    "const_string": ConstString,
    "json_schema": JsonSchema,
    "any_text": AnyText,
    "grammar": InnerGrammar,
    "regex": Regex,
    "sequence": Sequence,
    "or": Or,
    "tag": Tag,
    "triggered_tags": TriggeredTags,
    "tags_with_separator": TagsWithSeparator,
    "repeat": Repeat,
    "dispatch": Dispatch,
}
_COUNTS = {"optional": (0, 1), "plus": (1, -1), "star": (0, -1)}


def read_format(source: Raw, pointer: str) -> Format:
    name = read(source, _Typed, pointer).type
    if name in _COUNTS:
        return Repeat(read(source, _Content, pointer).content, *_COUNTS[name])
    if name in _FORMATS:
        return read(source, _FORMATS[name], pointer)
    if name in _UNSUPPORTED_TYPES:
        raise refusal(pointer, f"the format `{name}` is not supported")
    known = ", ".join(sorted([*_FORMATS, *_COUNTS]))
    quoted = name[:_MAX_QUOTED_CHARACTERS]
    raise refusal(f"{pointer}/type", f"there is no format `{quoted}`; there are {known}")


def read[T](source: Raw, kind: type[T], pointer: str) -> T:
    """A member that is null is absent."""
    try:
        members = msgspec.json.decode(source, type=dict[str, Raw])
        given = {key: value for key, value in members.items() if value != _NULL}
        return msgspec.json.decode(msgspec.json.encode(given), type=kind)
    except msgspec.DecodeError as error:
        cause, _, path = str(error).partition(" - at `$")
        steps = re.findall(r"\w+", path)
        raise refusal("/".join([pointer, *steps]), cause) from None


def refusal(
    pointer: str, cause: str, kind: type[ConstraintError] = ConstraintError
) -> ConstraintError:
    return kind(f"in the structural tag at #{pointer}: {cause}")
