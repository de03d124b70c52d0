"""The worker's side of a group: what the requests that one HTTP request makes have in common."""

from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

from castwell.grammars.decoding.guide import Compiled
from castwell.models.engine.allowance import Allowance
from castwell.models.packing import Unpacker
from castwell.models.sampling.sampler import Sampler

T = TypeVar("T")


class PreparedPrompt(NamedTuple):
    """What the samples of one prompt have in common."""

    tokens: list[int]
    data: bytes
    sampler: Sampler


class Group:
    """What is shared is worked out once, on the tenant's thread. Any thread may close the group."""

    def __init__(self, group_id: str, tenant: int) -> None:
        self.id = group_id
        self.tenant = tenant
        self.unpacker = Unpacker()
        self.allowance = Allowance()
        self.closed = False
        self.constraints: set[Compiled] = set()  # the large ones that its answers follow
        self.latest_prompt: tuple[Hashable, PreparedPrompt] | None = (
            None  # a prompt's samples come in a row
        )
        self._made: dict[Hashable, Any] = {}
        self._awaited: set[Future[Any]] = set()

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        made = self._made  # `close` may replace it
        if key not in made:
            made[key] = make()
        value: T = made[key]
        return value

    def cancel_on_close(self, future: Future[Any]) -> None:
        self._awaited.add(future)
        future.add_done_callback(self._awaited.discard)
        if self.closed:
            future.cancel()

    def close(self) -> None:
        self.closed = True
        for future in self._awaited.copy():
            future.cancel()
        self._made = {}  # its futures' callbacks refer to the group, and a cycle would keep large things alive
