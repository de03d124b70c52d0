import psutil

from castwell.models.engine.heap import HeapTrimmer


def test_what_was_freed_before_the_first_request_goes_back_to_the_system():
    blocks = [b"x" * (32 << 10) + bytes([number % 256]) for number in range(4096)]  # 128 MiB
    blocks[:] = blocks[::32]  # these keep the allocator from shrinking the heap by itself
    before = psutil.Process().memory_info().rss
    HeapTrimmer()
    assert psutil.Process().memory_info().rss < before - (64 << 20)
