"""A sequence's state in the scheduler and in the KV cache."""

from dataclasses import dataclass, field

from castwell.models.chat.image_spans import PromptImages
from castwell.models.runners.protocol import Chunk


@dataclass(eq=False)
class Sequence:
    tokens: list[int]  # the prompt, then the output
    tenant: int = 0
    group: str = ""  # the same for all that one caller's call asks for
    cache_salt: str = ""
    adapter: int = 0
    images: PromptImages | None = None
    computed: int = 0  # tokens whose keys and values are in the cache
    cached_tokens: int | None = None  # of the prompt, when it was first admitted
    pages: list[int] = field(default_factory=list)
    window_pages: list[int] = field(default_factory=list)
    state: int = 0  # its slot, in a model with recurrent layers
    absorbed: int = 0  # tokens that are in that state; the other computed ones will be replayed
    snapshot_at: int = 0  # where a pass should stop, as other sequences share the tokens before
    removals: int = 0  # a pass that began before the latest one is void for this sequence
    last_served: int = 0  # the latest step that gave it a token

    @property
    def pending(self) -> int:
        """How many tokens must run before the next can be sampled. It is 1 while decoding."""
        return len(self.tokens) - self.computed

    @property
    def cache_scope(self) -> str:
        """Only sequences of one scope share cached prefixes."""
        return f"{self.tenant}:{self.adapter}:{self.cache_salt}"

    def keyed_tokens(self) -> list[int]:
        """Return the tokens as the prefix cache compares them."""
        return self.images.keyed(self.tokens) if self.images else self.tokens

    def chunk_end(self, end: int) -> int:
        """Return the first place from `end` on at which a pass may stop."""
        return self.images.chunk_end(end) if self.images else end

    def chunk(self, count: int, draft: list[int], needs_all_logits: list[bool]) -> Chunk:
        """Return so many of the pending tokens, and a draft after them."""
        return Chunk(
            tokens=self.tokens[self.computed : self.computed + count] + draft,
            position=self.computed,
            pages=self.pages,
            needs_all_logits=needs_all_logits,
            adapter=self.adapter,
            window_pages=self.window_pages or None,
            state=self.state,
            replayed=self.computed - self.absorbed,
            images=self.images,
        )
