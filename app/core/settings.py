"""The service's settings."""

from dataclasses import dataclass, field

from castwell.app.core.errors import ServiceError
from castwell.app.core.learning.examples import Example
from castwell.models.protocol import OnLength, WorkerSettings


@dataclass(frozen=True)
class Settings:
    """`castwell serve --help` describes these, and takes its defaults from here."""

    worker: WorkerSettings = field(default_factory=WorkerSettings)
    served_model_name: str | None = None
    host: str = "127.0.0.1"
    port: int = 8000
    api_keys: tuple[str, ...] = field(default=(), repr=False)
    allowed_hosts: tuple[str, ...] = ()
    endpoints: tuple[str, ...] = ()
    examples: dict[str, list[Example]] = field(default_factory=dict, repr=False)  # by endpoint
    max_queue: int = 1024
    request_timeout: float = 600
    hang_seconds: float = 120
    drain_seconds: float = 30
    max_body_bytes: int = 8 << 20
    describe_schema: bool = True
    extra_keys: bool = False
    convert_values: bool = True
    locale: str | None = None
    on_length: OnLength = "error"

    @property
    def model_name(self) -> str:
        return self.served_model_name or self.worker.model

    @property
    def model_names(self) -> list[str]:
        """The base model's, and then each adapter's. The index is the adapter's number."""
        return [self.model_name, *self.worker.lora]

    def adapter_number(self, model: str | None) -> int:
        """Look up a request's `model`."""
        if model is None:
            return 0
        if model not in self.model_names:
            served = ", ".join(f"`{name}`" for name in self.model_names)
            message = f"the model `{model}` is not served here; this server has {served}"
            raise ServiceError("model_not_found", message, "model")
        return self.model_names.index(model)

    @property
    def tenants(self) -> int:
        return max(len(self.api_keys), 1)
