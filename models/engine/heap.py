"""Gives memory back to the system after loading and bursts, as the allocator would keep it."""

import psutil

_WORTH_TRIMMING_BYTES = 16 << 20


class HeapTrimmer:
    def __init__(self) -> None:
        self._process = psutil.Process()
        self._lowest = self._trim()  # loading leaves most of the stock model's memory behind

    def trim_if_grown(self) -> None:
        size = self._process.memory_info().rss
        if size > self._lowest + _WORTH_TRIMMING_BYTES:
            self._lowest = self._trim()
        else:
            self._lowest = min(self._lowest, size)

    def _trim(self) -> int:
        """Return the size that is left."""
        psutil.heap_trim()
        return int(self._process.memory_info().rss)
