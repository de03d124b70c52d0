"""The worker's side of a group: what the requests of one caller's call have in common."""

from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, NamedTuple

from castwell.grammars.decoding.compiled import Compiled
from castwell.models.chat.image_spans import PromptImages
from castwell.models.chat.prompt import TokenizedPrompt
from castwell.models.engine.allowance import Allowance
from castwell.models.packing import Unpacker
from castwell.models.sampling.sampler import Sampler
from castwell.models.vision.encoder import EncodedImage


class PreparedPrompt(NamedTuple):
    """What the samples of one prompt have in common."""

    key: Hashable
    tokenized: TokenizedPrompt
    sampler: Sampler
    images: PromptImages | None = None


class Encoding(NamedTuple):
    """A prompt's images, which may still be on their way."""

    prompt_id: int
    images: Future[list[EncodedImage]]


class Group:
    """What is shared is worked out once, on the tenant's thread. Any thread may close the group."""

    def __init__(self, group_id: str, tenant: int, adapter: int = 0) -> None:
        self.id = group_id
        self.tenant = tenant
        self.adapter = adapter
        self.unpacker = Unpacker()
        self.allowance = Allowance()
        self.is_closed = False
        self.large_constraints: set[Compiled] = set()
        self.latest_prompt: PreparedPrompt | None = None  # a prompt's samples come in a row
        self.latest_encoding: Encoding | None = None
        self._made: dict[Hashable, Any] = {}
        self._awaited: set[Future[Any]] = set()

    def once[T](self, key: Hashable, make: Callable[[], T]) -> T:
        made = self._made  # `close` may replace it
        if key not in made:
            made[key] = make()
        value: T = made[key]
        return value

    def cancel_on_close(self, future: Future[Any]) -> None:
        self._awaited.add(future)
        future.add_done_callback(self._awaited.discard)
        if self.is_closed:
            future.cancel()

    def close(self) -> None:
        self.is_closed = True
        for future in self._awaited.copy():
            future.cancel()
        # Its futures' callbacks refer to the group, and a cycle would keep large things alive.
        self._made = {}
        self.latest_encoding = None
