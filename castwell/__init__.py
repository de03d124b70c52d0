"""Castwell makes a language model answer in a JSON Schema, a regex or a grammar.

The subpackages `app`, `models` and `grammars` are the folders of those names at the top of the
repository. Only the names here are public.
"""

from castwell.app.client.asynchronous import AsyncClient
from castwell.app.client.blocking import Client
from castwell.app.client.errors import (
    AccessError,
    CastwellError,
    ConstraintError,
    IncompleteError,
    RequestError,
    ServerError,
    StartError,
    UnavailableError,
    ValidationError,
)
from castwell.app.client.types import (
    Extraction,
    FieldEvent,
    ReasoningEvent,
    Result,
    Source,
    TextEvent,
    Usage,
)

__all__ = [
    "AccessError",
    "AsyncClient",
    "CastwellError",
    "Client",
    "ConstraintError",
    "Extraction",
    "FieldEvent",
    "IncompleteError",
    "ReasoningEvent",
    "RequestError",
    "Result",
    "ServerError",
    "Source",
    "StartError",
    "TextEvent",
    "UnavailableError",
    "Usage",
    "ValidationError",
]
