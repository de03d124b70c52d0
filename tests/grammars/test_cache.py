import time

import pytest

from grammars.cache import GrammarCache
from grammars.constraint import Constraint, TooComplexError


@pytest.fixture(scope="module")
def cache(vocabulary):
    grammars = GrammarCache(vocabulary, most_bytes=1 << 20)
    yield grammars
    grammars.close()


def test_simultaneous_requests_share_one_compilation(cache):
    futures = [cache.get(Constraint("regex", "shared")) for _ in range(8)]
    assert len({id(future.result().compiled) for future in futures}) == 1


def test_the_least_recently_used_make_way(cache):
    def entry(name):
        return cache.get(Constraint("regex", name)).result()

    kept, dropped = entry("kept"), entry("dropped")
    for index in range(10):
        entry(f"other{index}")
        assert entry("kept") is kept
        assert 0 < cache.bytes_used <= 1 << 20
    assert entry("dropped") is not dropped


def test_a_stalled_compilation_is_killed_while_others_go_on(cache):
    stalling = cache.get(Constraint("regex", "(a{1,300}){1,300}"))
    time.sleep(0.1)
    assert cache.check(cache.get(Constraint("regex", "a+")).result(), ["aa", "b"]).result() == [True, False]
    with pytest.raises(TooComplexError, match="seconds"):
        stalling.result()
    assert cache.get(Constraint("regex", "after")).result().compiled.min_tokens == 1
