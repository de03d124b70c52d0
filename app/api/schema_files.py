"""Loads a schema that a command line names: a file, or a pydantic model as `module:Model`."""

import importlib
import inspect
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec
from pydantic import BaseModel, ValidationError


def load_schema(source: str) -> tuple[Any, type[BaseModel] | None]:
    """Return the schema, and the model if there is one. Importing a module can raise anything."""
    if Path(source).exists() or ":" not in source:
        return msgspec.json.decode(Path(source).read_text(encoding="utf-8-sig")), None
    module, _, attribute = source.partition(":")
    model = getattr(_import_from_working_folder(module), attribute)
    if not (inspect.isclass(model) and issubclass(model, BaseModel)):
        raise TypeError("it is not a pydantic model")
    return model.model_json_schema(), model


def _import_from_working_folder(module: str) -> ModuleType:
    """Afterwards the folder comes last on the path, so that it hides no library."""
    sys.path.insert(0, str(Path.cwd()))
    try:
        return importlib.import_module(module)
    finally:
        sys.path.append(sys.path.pop(0))


def find_fault(model: type[BaseModel], text: str) -> str | None:
    """Run the model's own validators."""
    try:
        model.model_validate_json(text)
    except ValidationError as error:
        causes = []
        for problem in error.errors():
            path = "/".join(map(str, problem["loc"]))
            causes.append(f"/{path}: {problem['msg']}")
        return "; ".join(causes)
    return None
