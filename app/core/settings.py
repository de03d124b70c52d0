"""The server's settings, as the command line gives them."""

from dataclasses import dataclass, field
from typing import Literal

from castwell.models.protocol import WorkerSettings


@dataclass(frozen=True)
class Settings:
    worker: WorkerSettings
    served_model_name: str
    host: str
    port: int
    api_keys: tuple[str, ...] = field(repr=False)
    allowed_hosts: tuple[str, ...]
    endpoints: tuple[str, ...]
    max_queue: int
    request_timeout: float
    hang_seconds: float
    drain_seconds: float
    max_body_bytes: int
    describe_schema: bool | None  # None leaves each route its own default
    extra_keys: bool
    on_length: Literal["error", "close"]

    @property
    def tenants(self) -> int:
        return max(len(self.api_keys), 1)
