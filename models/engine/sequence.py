"""A sequence's state in the scheduler and in the KV cache."""

from dataclasses import dataclass, field


@dataclass(eq=False)
class Sequence:
    tokens: list[int]  # the prompt, then the output
    tenant: int = 0
    group: str = ""  # the same for all that one caller's call asks for
    cache_salt: str = ""
    adapter: int = 0
    computed: int = 0  # tokens whose keys and values are in the cache
    cached_tokens: int | None = None  # of the prompt, when it was first admitted
    pages: list[int] = field(default_factory=list)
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
