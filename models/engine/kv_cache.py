"""Bookkeeping for the paged KV cache: which pages are in use, and which prefixes they hold."""

from array import array
from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Iterator
from hashlib import blake2b
from os.path import commonprefix
from typing import NamedTuple

from castwell.models.runners.protocol import PAGE_TOKENS, pages_for

_TOKEN_BYTES = array("I").itemsize
_PAGE_BYTES = PAGE_TOKENS * _TOKEN_BYTES


class Prefix(NamedTuple):
    """Whole pages are shared. The page with the rest is copied, so reuse is exact to the token."""

    pages: list[int]
    partial_page: int | None
    length: int


class _PageKey(NamedTuple):
    parent: bytes  # a hash of the scope and of all the pages before
    content: bytes  # the page's tokens


def _page_keys(tokens: list[int], scope: str) -> Iterator[_PageKey]:
    data = array("I", tokens).tobytes()
    parent = blake2b(scope.encode(), digest_size=16, person=b"scope").digest()
    for start in range(0, len(data), _PAGE_BYTES):
        content = data[start : start + _PAGE_BYTES]
        yield _PageKey(parent, content)
        parent = blake2b(parent + content, digest_size=16).digest()


class _PrefixIndex:
    """Finds pages by what they hold."""

    def __init__(self) -> None:
        self._children: dict[bytes, list[tuple[bytes, int]]] = {}  # contents and pages, sorted
        self._keys: dict[int, _PageKey] = {}

    def __contains__(self, page: int) -> bool:
        return page in self._keys

    def closest(self, key: _PageKey) -> tuple[int, int | None]:
        """Return the most tokens that a page shares with the start of the key's, and that page."""
        children = self._children.get(key.parent, [])
        index = bisect_left(children, (key.content,))
        matches = []
        for content, page in children[max(index - 1, 0) : index + 1]:
            shared = len(commonprefix([key.content, content])) // _TOKEN_BYTES
            if shared:
                matches.append((shared, page))
        return max(matches, default=(0, None))

    def add(self, page: int, key: _PageKey) -> None:
        if self._keys.get(page) == key:
            return
        children = self._children.get(key.parent, [])
        index = bisect_left(children, (key.content,))
        if index < len(children) and children[index][0].startswith(key.content):
            return  # another page holds as much
        self.discard(page)
        self._keys[page] = key
        insort(self._children.setdefault(key.parent, []), (key.content, page))

    def discard(self, page: int) -> None:
        key = self._keys.pop(page, None)
        if key is None:
            return
        children = self._children[key.parent]
        del children[bisect_left(children, (key.content, page))]
        if not children:
            del self._children[key.parent]


class PagePool:
    """A free page keeps its contents, for the prefix cache, until it is taken again."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._reference_counts = [0] * size
        self._free = OrderedDict.fromkeys(range(size))  # next to be taken first
        self._index = _PrefixIndex()

    @property
    def in_use(self) -> int:
        return self.size - len(self._free)

    def find(self, tokens: list[int], scope: str = "") -> Prefix:
        pages: list[int] = []
        for key in _page_keys(tokens, scope):
            shared, page = self._index.closest(key)
            if page is None or shared < PAGE_TOKENS:
                return Prefix(pages, page, len(pages) * PAGE_TOKENS + shared)
            pages.append(page)
        return Prefix(pages, None, len(tokens))

    def claim(self, prefix: Prefix, token_count: int) -> list[int] | None:
        """Return a page table that begins with the prefix's whole pages, if enough are free."""
        revived = sum(page in self._free for page in prefix.pages)
        if pages_for(token_count) - len(prefix.pages) + revived > len(self._free):
            return None
        for page in prefix.pages:
            self._reference_counts[page] += 1
            self._free.pop(page, None)
        if prefix.partial_page is not None and prefix.partial_page in self._free:
            self._free.move_to_end(prefix.partial_page)
        table = prefix.pages.copy()
        self.grow(table, token_count)
        return table

    def grow(self, table: list[int], token_count: int) -> bool:
        """Add the pages that so many tokens need. If too few are free, add none."""
        missing = pages_for(token_count) - len(table)
        if missing > len(self._free):
            return False
        for _ in range(missing):
            page, _ = self._free.popitem(last=False)
            self._index.discard(page)
            self._reference_counts[page] = 1
            table.append(page)
        return True

    def remember(self, table: list[int], tokens: list[int], scope: str = "") -> None:
        """Offer the pages for reuse. The slots of `tokens` in them must not be written again."""
        for page, key in zip(table, _page_keys(tokens, scope), strict=False):
            self._index.add(page, key)

    def release(self, table: list[int]) -> None:
        # A page is of no use without those before it, so the last is the first to be taken again.
        for page in reversed(table):
            self._reference_counts[page] -= 1
            if not self._reference_counts[page]:
                self._free[page] = None
                self._free.move_to_end(page, last=page in self._index)
        table.clear()
