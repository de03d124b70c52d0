"""Gives memory back to the system after a burst, which the allocator would otherwise keep."""

import psutil

_WORTH_TRIMMING_BYTES = 16 << 20


class HeapTrimmer:
    def __init__(self) -> None:
        self._process = psutil.Process()
        self._lowest = self._process.memory_info().rss

    def trim_if_grown(self) -> None:
        size = self._process.memory_info().rss
        if size > self._lowest + _WORTH_TRIMMING_BYTES:
            psutil.heap_trim()
            self._lowest = self._process.memory_info().rss
        else:
            self._lowest = min(self._lowest, size)
