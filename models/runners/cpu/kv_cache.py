"""The KV cache, laid out in panels (see `tile`) so that attention multiplies by it where it lies.

For one head, a page of keys holds panels whose columns are tokens and whose depth is the head's
size. A page of values holds panels whose columns are the head's dimensions and whose depth is the
page's tokens.
"""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from castwell.models.jit import inlined, subroutine
from castwell.models.runners.cpu.buffers import zeros
from castwell.models.runners.cpu.plans import ABSENT, AttentionPlan
from castwell.models.runners.cpu.simd import Array, items_per_word, prefetch
from castwell.models.runners.cpu.tile import PANEL
from castwell.models.runners.protocol import PAGE_TOKENS, CacheLayout, CacheSize, Copy, Store


class KVCache(NamedTuple):
    """The first two have each layer's part, end to end. A part is [page, KV head, item]."""

    keys: Array
    values: Array
    starts: Array  # of the parts, by attention plan


class Stores:
    """The KV cache and the slots of recurrent state."""

    def __init__(self, plans: list[AttentionPlan], state_items: int, dtype: np.dtype) -> None:
        self._plans = plans
        self._state_items = state_items
        self._dtype = dtype
        page_items = dict.fromkeys(Store, 0)
        for plan in plans:
            page_items[_store(plan)] += _page_items(plan)
        self.layout = CacheLayout(
            page_bytes=2 * page_items[Store.PAGES] * dtype.itemsize,
            window_page_bytes=2 * page_items[Store.WINDOW_PAGES] * dtype.itemsize,
            state_bytes=state_items * np.dtype(np.float32).itemsize,
            window=max((plan.window for plan in plans), default=0),
        )
        self.allocate(CacheSize(0))

    def allocate(self, size: CacheSize) -> None:
        pages = {Store.PAGES: size.pages, Store.WINDOW_PAGES: size.window_pages}
        sizes = [pages[_store(plan)] * _page_items(plan) for plan in self._plans]
        starts = np.array([0, *accumulate(sizes)])
        shape = (sum(sizes),)
        self.kv = KVCache(zeros(shape, self._dtype), zeros(shape, self._dtype), starts)
        self.states = zeros((size.states, self._state_items), np.float32)
        for array in self.kv.keys, self.kv.values, self.states:
            array.fill(0)  # claims the memory now, so that running short of it shows at start

    def copy(self, copy: Copy) -> None:
        if copy.store is Store.STATES:
            self.states[copy.target] = self.states[copy.source]
        for plan, start in zip(self._plans, self.kv.starts.tolist(), strict=False):
            if _store(plan) is copy.store:
                size = _page_items(plan)
                source = start + copy.source * size
                target = start + copy.target * size
                for array in self.kv.keys, self.kv.values:
                    array[target : target + size] = array[source : source + size]


def _store(plan: AttentionPlan) -> Store:
    return Store.WINDOW_PAGES if plan.window else Store.PAGES


def _page_items(plan: AttentionPlan) -> int:
    if plan.keys == ABSENT:
        return 0
    return plan.kv_heads * PAGE_TOKENS * plan.head_size


@inlined
def table_of(plan: AttentionPlan, tables: Array) -> Array:
    """Return the page tables of the layer's store, from `Batch.tables`."""
    own: Array = tables[min(plan.window, 1)]
    return own


@inlined
def page_start(cache: KVCache, plan: AttentionPlan, page: int, kv_head: int) -> int:
    part: int = cache.starts[plan.cache]
    return part + (page * plan.kv_heads + kv_head) * PAGE_TOKENS * plan.head_size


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
