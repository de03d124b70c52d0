"""Walks an SDK's request types beside a route's body, to find what the body has not classed."""

from typing import Literal, get_args, get_origin, get_type_hints

from pydantic import BaseModel
from typing_extensions import is_typeddict

from castwell.app.api.bodies import ByType


def leaves(hint):
    """Yield a type and all that it is made of, down to models, with their annotations."""
    yield hint
    if get_origin(hint) is not Literal:
        for argument in get_args(hint):
            yield from leaves(argument)


def literals(hint):
    found = [leaf for leaf in leaves(hint) if get_origin(leaf) is Literal]
    return {value for literal in found for value in get_args(literal)}


def fields_of(model):
    return {info.alias or name: info for name, info in model.model_fields.items()}


def unclassed(sdk_hint, own_hint, path=""):
    """Yield the path of each field, type of object and literal value that only the SDK has."""
    own_leaves = list(leaves(own_hint))
    models = [each for each in own_leaves if isinstance(each, type) and issubclass(each, BaseModel)]
    refused = {name for each in own_leaves if isinstance(each, ByType) for name in each.refused}
    if literals(own_hint) and not path.endswith(".type"):
        yield from (f"{path}={value}" for value in literals(sdk_hint) - literals(own_hint))
    if not models:  # it is taken as it is
        return
    for sdk_type in filter(is_typeddict, leaves(sdk_hint)):
        hints = get_type_hints(sdk_type)
        for type_name in (literals(hints.get("type")) or {None}) - refused:
            model = next((each for each in models if _has_type(each, type_name)), None)
            if model is None:
                yield f"{path}.type={type_name}"
            else:
                yield from _unclassed_fields(hints, model, path)


def _has_type(model, type_name):
    own = model.model_fields.get("type")
    return own is None or type_name is None or type_name in literals(own.annotation)


def _unclassed_fields(hints, model, path):
    fields = fields_of(model)
    for name, hint in hints.items():
        if name in fields:
            yield from unclassed(hint, fields[name].rebuild_annotation(), f"{path}.{name}")
        elif name not in getattr(model, "foreign", ()):
            yield f"{path}.{name}"
