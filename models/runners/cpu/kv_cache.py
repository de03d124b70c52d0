"""The KV cache, laid out in panels (see `tile`) so that attention multiplies by it where it lies.

For one head, a page of keys holds panels whose columns are tokens and whose depth is the head's
size. A page of values holds panels whose columns are the head's dimensions and whose depth is the
page's tokens.
"""

from typing import NamedTuple

from numpy.typing import DTypeLike

from castwell.models.jit import subroutine
from castwell.models.runners.cpu.buffers import zeros
from castwell.models.runners.cpu.simd import Array, items_per_word, prefetch
from castwell.models.runners.cpu.tile import PANEL
from castwell.models.runners.llama import Dimensions
from castwell.models.runners.protocol import PAGE_TOKENS


class KVCache(NamedTuple):
    """Both are [layer, page, KV head, item]."""

    keys: Array
    values: Array


def make_cache(dimensions: Dimensions, dtype: DTypeLike, pages: int) -> KVCache:
    shape = dimensions.layers, pages, dimensions.kv_heads, PAGE_TOKENS * dimensions.head_size
    cache = KVCache(keys=zeros(shape, dtype), values=zeros(shape, dtype))
    for array in cache:
        array.fill(0)  # claims the memory now, so that running short of it shows at start
    return cache


@subroutine
def prefetch_key(page: Array, token: int, head_size: int) -> None:
    """The page is cold, and each word of a key goes to another cache line of it."""
    for index in range(0, head_size, items_per_word(page)):
        prefetch(page, _offset(page, head_size, index, token))


@subroutine
def write_key(page: Array, token: int, key: Array) -> None:
    for index in range(len(key)):
        page[_offset(page, len(key), index, token)] = key[index]


@subroutine
def write_value(page: Array, token: int, value: Array) -> None:
    for index in range(len(value)):
        page[_offset(page, PAGE_TOKENS, token, index)] = value[index]


@subroutine
def _offset(page: Array, depth: int, row: int, column: int) -> int:
    """Return where an item lies in a matrix that is cut into panels."""
    per_word: int = items_per_word(page)
    panel_start = column // PANEL * PANEL * depth
    word = row // per_word * PANEL + column % PANEL
    return panel_start + word * per_word + row % per_word
