"""Where a prompt's images lie among its tokens, and what the vision encoder made of them."""

from hashlib import shake_256
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_BEYOND_ANY_VOCABULARY = 1 << 31


class ImageSpan(NamedTuple):
    """Successive image tokens. An image that is cut into tiles may have several spans."""

    start: int
    end: int
    digest: bytes  # of all that decides the embeddings
    # A tensor of [depth, token, feature]. The first depth replaces the tokens' embeddings. Any
    # others are added to the residual stream, one after each of the first layers.
    embeddings: Any


class PromptImages(NamedTuple):
    spans: list[ImageSpan]  # in order
    are_bidirectional: bool = False  # a token also sees the later ones of its span
    rope_positions: NDArray[np.int64] | None = None  # [3, token of the prompt], for M-RoPE

    def keyed(self, tokens: list[int]) -> list[int]:
        """Return the tokens as the prefix cache compares them, with contents for placeholders."""
        keyed = tokens.copy()
        for start, end, digest, _ in self.spans:
            count = len(keyed[start:end])
            words = np.frombuffer(shake_256(digest).digest(4 * count), np.uint32)
            keyed[start:end] = (words | _BEYOND_ANY_VOCABULARY).tolist()
        return keyed

    def chunk_end(self, end: int) -> int:
        """Return the first place from `end` on at which a pass may stop."""
        if self.are_bidirectional:
            for span in self.spans:
                if span.start < end < span.end:
                    return span.end
        return end

    def rope_positions_of(self, start: int, end: int) -> NDArray[np.int64]:
        """Return [3, token]. After the prompt, all axes go on from the highest position in it."""
        positions = np.tile(np.arange(start, end), (3, 1))
        if self.rope_positions is not None:
            positions += self.rope_positions.max() + 1 - self.rope_positions.shape[1]
            known = self.rope_positions[:, start:end]
            positions[:, : known.shape[1]] = known
        return positions
