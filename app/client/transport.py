"""What a client needs of the way to a model. Bodies and replies are the native API's, as JSON."""

from collections.abc import AsyncGenerator
from typing import Literal, Protocol

Operation = Literal["json", "regex", "grammar", "choice", "extract", "check"]


class Transport(Protocol):
    """Its methods raise only CastwellErrors."""

    async def start(self) -> None: ...

    async def close(self) -> None: ...

    async def call(self, operation: Operation, body: bytes) -> bytes: ...

    def stream(self, operation: Operation, body: bytes) -> AsyncGenerator[tuple[str, bytes]]:
        """Yield the name and the data of each event."""
