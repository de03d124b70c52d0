"""Shares out the cache's memory between its stores."""

from typing import NamedTuple

from castwell.models.runners.protocol import PAGE_TOKENS, CacheLayout, CacheSize, pages_for

_MIN_STATES = 2  # a sequence and a snapshot
_MAX_SHARE_OF_STATES = 0.75
_SNAPSHOTS_PER_SEQUENCE = 2  # at the end of its prompt, and at its own end
_USUAL_STATES = 48  # for 16 sequences and their snapshots
_LARGEST_IMAGE_TOKENS = 1120  # of a bidirectional image, which one pass takes whole


class CacheNeeds(NamedTuple):
    layout: CacheLayout
    context: int
    sequences: int  # that may run at once
    pass_rows: int  # of one sequence, at most

    @property
    def _window_pages(self) -> int:
        """Those that one sequence may hold. Its window begins and ends within pages."""
        if not self.layout.window:
            return 0
        tokens = self.layout.window + self.pass_rows + _LARGEST_IMAGE_TOKENS
        return min(pages_for(tokens) + 1, pages_for(self.context))

    def context_bytes(self) -> int:
        """Return what the keys and values of one whole context take."""
        window_bytes = self._window_pages * self.layout.window_page_bytes
        return pages_for(self.context) * self.layout.page_bytes + window_bytes

    def usual_state_bytes(self) -> int:
        return min(self._max_states, _USUAL_STATES) * self.layout.state_bytes

    @property
    def _max_states(self) -> int:
        return self.sequences * (1 + _SNAPSHOTS_PER_SEQUENCE)

    def divide(self, size: int) -> CacheSize:
        """One whole context comes first, then states, and then more pages."""
        layout = self.layout
        states = 0
        if layout.state_bytes:
            for_states = min(size * _MAX_SHARE_OF_STATES, size - self.context_bytes())
            states = max(int(for_states) // layout.state_bytes, _MIN_STATES)
            states = min(states, self._max_states)
        size = max(size - states * layout.state_bytes, 0)

        window_pages = 0
        if layout.window:
            window_pages = self._window_pages_within(size)
            size -= window_pages * layout.window_page_bytes
        if layout.page_bytes:
            return CacheSize(size // layout.page_bytes, window_pages, states)
        # Without full attention, pages cost nothing and only keep count.
        return CacheSize(max(window_pages, pages_for(self.context)), window_pages, states)

    def _window_pages_within(self, size: int) -> int:
        layout = self.layout
        # A sequence that is shorter than the window needs as many of one kind as of the other.
        pairs = size // (layout.page_bytes + layout.window_page_bytes)
        if not layout.page_bytes:
            return pairs
        spare = max(size - self.context_bytes(), 0) // layout.window_page_bytes
        return min(pairs, self._window_pages + spare, self._window_pages * self.sequences)

    def longest_sequence(self, size: CacheSize) -> int:
        pages = size.pages
        if size.window_pages < self._window_pages:
            pages = min(pages, size.window_pages)
        return pages * PAGE_TOKENS
