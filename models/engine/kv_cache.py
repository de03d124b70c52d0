"""Bookkeeping for the paged KV cache: which pages are in use, and which prefixes they hold."""

from array import array
from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Iterator
from hashlib import blake2b
from os.path import commonprefix
from typing import NamedTuple

from castwell.models.runners.protocol import NO_PAGE, PAGE_TOKENS, pages_for

_TOKEN_BYTES = array("I").itemsize
_PAGE_BYTES = PAGE_TOKENS * _TOKEN_BYTES


class Prefix(NamedTuple):
    """Whole pages are shared. The page with the rest is copied, so reuse is exact to the token."""

    pages: list[int]  # NO_PAGE for those that a window has left behind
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

    def __init__(self, size: int, window: int = 0) -> None:
        """With a window, a sequence needs only the pages of so many of its latest tokens."""
        self.size = size
        self._window = window
        self._reference_counts = [0] * size
        self._free = OrderedDict.fromkeys(range(size))  # next to be taken first
        self._index = _PrefixIndex()

    @property
    def in_use(self) -> int:
        return self.size - len(self._free)

    def _first_needed(self, position: int) -> int:
        """Return the first page that a token at this position reads."""
        if not self._window:
            return 0
        return max(position - self._window + 1, 0) // PAGE_TOKENS

    def find(self, tokens: list[int], scope: str = "") -> Prefix:
        pages: list[int] = []
        run_start = 0  # all pages from this one on are whole
        length = 0
        for number, key in enumerate(_page_keys(tokens, scope)):
            shared, page = self._index.closest(key)
            pages.append(NO_PAGE if page is None else page)
            end = number * PAGE_TOKENS + shared
            if shared and run_start <= self._first_needed(end):
                length = end
            if shared < PAGE_TOKENS:
                if not self._window:
                    break
                run_start = number + 1
        whole, rest = divmod(length, PAGE_TOKENS)
        first = self._first_needed(length)
        table = [NO_PAGE] * first + pages[first:whole]
        return Prefix(table, pages[whole] if rest else None, length)

    def can_claim(self, prefix: Prefix, token_count: int) -> bool:
        revived = sum(page in self._free for page in prefix.pages)
        return pages_for(token_count) - len(prefix.pages) + revived <= len(self._free)

    def claim(self, prefix: Prefix, token_count: int) -> list[int]:
        """Return a page table that begins with the prefix's whole pages."""
        for page in prefix.pages:
            if page != NO_PAGE:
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
            if page != NO_PAGE:
                self._index.add(page, key)

    def has_pages_behind(self, table: list[int], position: int) -> bool:
        first = self._first_needed(position)
        return first > 0 and table[first - 1] != NO_PAGE

    def slide(self, table: list[int], position: int) -> None:
        """Release the pages that no token from this position on reads."""
        first = self._first_needed(position)
        self.release(table[:first])
        table[:first] = [NO_PAGE] * first

    def release(self, table: list[int]) -> None:
        # A page is of no use without those before it, so the last is the first to be taken again.
        for page in reversed(table):
            if page == NO_PAGE:
                continue
            self._reference_counts[page] -= 1
            if not self._reference_counts[page]:
                self._free[page] = None
                self._free.move_to_end(page, last=page in self._index)
        table.clear()
