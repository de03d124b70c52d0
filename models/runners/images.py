"""What images change in a pass's rows."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from castwell.models.runners.protocol import Chunk, PackedRows


class PackedImages(NamedTuple):
    rows: list[int]  # those that stand for a part of an image
    embeddings: torch.Tensor | None  # theirs, as in `ImageSpan`; None if there are no such rows
    rope_positions: NDArray[np.int64]  # [3, row], for every row
    last_visible: list[int]  # for every row, the position of the last token that it may see


def pack_images(chunks: list[Chunk], packed: PackedRows) -> PackedImages:
    rows: list[int] = []
    embeddings = []
    rope_positions = np.tile(packed.positions, (3, 1))
    last_visible = packed.positions.copy()
    for chunk, end_row in zip(chunks, packed.chunk_ends, strict=True):
        if chunk.images is None:
            continue
        end = chunk.position + len(chunk.tokens)
        first_row = end_row - len(chunk.tokens)
        rope_positions[:, first_row:end_row] = chunk.images.rope_positions_of(chunk.position, end)
        for span in chunk.images.spans:
            first = max(span.start, chunk.position)
            count = min(span.end, end) - first
            if count <= 0:
                continue
            row = first_row + first - chunk.position
            rows += range(row, row + count)
            embeddings.append(span.embeddings.narrow(1, first - span.start, count))
            if chunk.images.are_bidirectional:
                last_visible[row : row + count] = [first + count - 1] * count
    joined = torch.cat(embeddings, dim=1) if embeddings else None
    return PackedImages(rows, joined, rope_positions, last_visible)
