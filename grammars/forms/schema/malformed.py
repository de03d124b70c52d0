"""Says where and why a schema is malformed, from the metaschema's complaint."""

import json

import jsonschema_rs

from castwell.grammars.constraint import ConstraintError
from castwell.grammars.forms.schema.pointers import pointer_to

_TYPES = "string, number, integer, boolean, null, array and object"
_MAX_MESSAGE_CHARACTERS = 300
_MAX_QUOTED_CHARACTERS = 40


def explain_malformed(error: jsonschema_rs.ValidationError) -> ConstraintError:
    error = _likeliest_cause(error)
    path = error.instance_path
    cause = error.message[:_MAX_MESSAGE_CHARACTERS]
    if error.kind.name == "enum" and "type" in path[-2:]:
        cause = f"{quoted(error.instance)} is not a type; the types are {_TYPES}"
    return ConstraintError(f"invalid schema at #{pointer_to(path)}: {cause}")


def quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)[:_MAX_QUOTED_CHARACTERS]


def _likeliest_cause(error: jsonschema_rs.ValidationError) -> jsonschema_rs.ValidationError:
    """Of a union's failures, the one that got furthest is about what the author meant."""
    if not isinstance(error.kind, jsonschema_rs.ValidationErrorKind.AnyOf):
        return error
    causes = [_likeliest_cause(each) for branch in error.kind.context for each in branch]
    return max(causes, key=lambda cause: len(cause.instance_path))
