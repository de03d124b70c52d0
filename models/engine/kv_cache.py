"""Bookkeeping for the paged KV cache: which pages are in use, and which prefixes the others still hold."""

from array import array
from bisect import bisect_left, insort
from collections import OrderedDict
from hashlib import blake2b
from os.path import commonprefix
from typing import NamedTuple

from castwell.models.runners.protocol import PAGE_TOKENS, pages_for

_TOKEN_BYTES = array("I").itemsize
_PAGE_BYTES = PAGE_TOKENS * _TOKEN_BYTES


class Prefix(NamedTuple):
    """Whole pages are shared. The page that holds the rest is copied, so reuse is exact to the token."""

    pages: list[int]
    partial_page: int | None
    length: int


def _digest(earlier: bytes, content: bytes) -> bytes:
    return blake2b(earlier + content, digest_size=16).digest()


class PagePool:
    def __init__(self, size: int) -> None:
        self.size = size
        self._users = [0] * size
        self._idle = OrderedDict.fromkeys(range(size))  # next to be taken first
        # For the digest of a tenant and some whole pages, the contents of the pages that follow them, sorted.
        self._following: dict[bytes, list[tuple[bytes, int]]] = {}
        self._entries: dict[int, tuple[bytes, bytes]] = {}

    @property
    def in_use(self) -> int:
        return self.size - len(self._idle)

    def find(self, tokens: list[int], tenant: int = 0) -> Prefix:
        data, earlier = array("I", tokens).tobytes(), b"%d" % tenant
        pages: list[int] = []
        for start in range(0, len(data), _PAGE_BYTES):
            content = data[start : start + _PAGE_BYTES]
            shared, page = self._closest(earlier, content)
            if page is None or shared < PAGE_TOKENS:
                return Prefix(pages, page if shared else None, len(pages) * PAGE_TOKENS + shared)
            pages.append(page)
            earlier = _digest(earlier, content)
        return Prefix(pages, None, len(tokens))

    def _closest(self, earlier: bytes, content: bytes) -> tuple[int, int | None]:
        """Return the page that begins with the most tokens of `content`, after their number."""
        known = self._following.get(earlier, [])
        index = bisect_left(known, (content,))
        neighbours = known[max(index - 1, 0) : index + 1]
        return max(
            ((len(commonprefix([content, c])) // _TOKEN_BYTES, page) for c, page in neighbours),
            default=(0, None),
        )

    def claim(self, prefix: Prefix, tokens: int) -> list[int] | None:
        """Return a page table for `tokens` tokens that begins with the prefix's whole pages, if there is room."""
        revived = sum(not self._users[page] for page in prefix.pages)
        if pages_for(tokens) - len(prefix.pages) + revived > len(self._idle):
            return None
        for page in prefix.pages:
            self._users[page] += 1
            self._idle.pop(page, None)
        if prefix.partial_page is not None and prefix.partial_page in self._idle:
            self._idle.move_to_end(prefix.partial_page)
        table = prefix.pages.copy()
        self.grow(table, tokens)
        return table

    def grow(self, table: list[int], tokens: int) -> bool:
        missing = pages_for(tokens) - len(table)
        if missing > len(self._idle):
            return False
        for _ in range(missing):
            page, _ = self._idle.popitem(last=False)
            self._forget(page)
            self._users[page] = 1
            table.append(page)
        return True

    def remember(self, table: list[int], tokens: list[int], tenant: int = 0) -> None:
        """Offer the pages for reuse. The places of `tokens` in them must not be written again."""
        data, earlier = array("I", tokens).tobytes(), b"%d" % tenant
        for page, start in zip(table, range(0, len(data), _PAGE_BYTES), strict=False):
            content = data[start : start + _PAGE_BYTES]
            if self._entries.get(page) != (earlier, content):
                known = self._following.get(earlier, [])
                index = bisect_left(known, (content,))
                if index == len(known) or not known[index][0].startswith(content):
                    self._forget(page)
                    self._entries[page] = earlier, content
                    insort(self._following.setdefault(earlier, []), (content, page))
            earlier = _digest(earlier, content)

    def release(self, table: list[int]) -> None:
        for page in reversed(
            table
        ):  # a page is of no use without those before it, so the last goes first
            self._users[page] -= 1
            if not self._users[page]:
                self._idle[page] = None
                self._idle.move_to_end(page, last=page in self._entries)
        table.clear()

    def _forget(self, page: int) -> None:
        if entry := self._entries.pop(page, None):
            earlier, content = entry
            known = self._following[earlier]
            del known[bisect_left(known, (content, page))]
            if not known:
                del self._following[earlier]
