"""Which tokens end a text, and how soon."""

from typing import NamedTuple


class Ends(NamedTuple):
    """A token ends a text only where that conforms. Elsewhere a stop token is like any other."""

    ignore_eos: bool = False
    min_new_tokens: int = 0
    stop_tokens: frozenset[int] = frozenset()


USUAL_ENDS = Ends()
