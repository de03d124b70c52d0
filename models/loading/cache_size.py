"""Shares out the cache's memory between its stores."""

from typing import NamedTuple

from castwell.models.runners.protocol import PAGE_TOKENS, CacheLayout, CacheSize, pages_for

_MIN_STATES = 2  # a sequence and a snapshot
_STATES_PER_SEQUENCE = 3  # its own, and snapshots at the end of its prompt and at its own end
_USUAL_SEQUENCES = 16
_USUAL_TOKENS = 512  # of a sequence
_MIN_BATCH_SHARE = 0.25  # with less, a long context would leave room for only one sequence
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

    def usual_batch_bytes(self) -> int:
        """Return what a usual batch needs, beside a context, in a model with states or windows."""
        if not (self.layout.state_bytes or self.layout.window):
            return 0
        return min(self.sequences, _USUAL_SEQUENCES) * self._sequence_bytes()

    def _sequence_bytes(self) -> int:
        layout = self.layout
        return (
            pages_for(_USUAL_TOKENS) * layout.page_bytes
            + pages_for(layout.window) * layout.window_page_bytes
            + _STATES_PER_SEQUENCE * layout.state_bytes
        )

    def divide(self, size: int) -> CacheSize:
        """Make room for one whole context and for a batch. Full pages get what is left."""
        layout = self.layout
        for_batch = min(size * _MIN_BATCH_SHARE, self.usual_batch_bytes())
        for_batch = max(for_batch, size - self.context_bytes())
        sequences = min(for_batch / self._sequence_bytes(), self.sequences)

        states = 0
        if layout.state_bytes:
            states = max(int(sequences * _STATES_PER_SEQUENCE), _MIN_STATES)
        size = max(size - states * layout.state_bytes, 0)
        if not layout.window:
            return CacheSize(size // layout.page_bytes, 0, states)

        # A sequence never needs more pages of the window than others.
        pairs = size // (layout.page_bytes + layout.window_page_bytes)
        if not layout.page_bytes:  # those cost nothing, and only keep count
            return CacheSize(pairs + pages_for(self.context), pairs, states)
        window_pages = min(self._window_pages + int(sequences * pages_for(layout.window)), pairs)
        size -= window_pages * layout.window_page_bytes
        return CacheSize(size // layout.page_bytes, window_pages, states)

    def longest_sequence(self, size: CacheSize) -> int:
        pages = size.pages
        if size.window_pages < self._window_pages:
            pages = min(pages, size.window_pages)
        return pages * PAGE_TOKENS
