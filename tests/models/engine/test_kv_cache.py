"""The page pool and the scheduler, without a model."""

import random
from os.path import commonprefix

import pytest

from castwell.models.engine.cache_manager import CacheManager
from castwell.models.engine.kv_cache import PagePool
from castwell.models.engine.scheduler import Scheduler
from castwell.models.engine.sequence import Sequence
from castwell.models.runners.protocol import PAGE_TOKENS, CacheSize


@pytest.mark.parametrize("seed", range(5))
def test_a_sequence_only_ever_reads_its_own_tokens(seed):
    """Each slot of a pretend cache holds the whole prefix that it was computed from."""
    rng = random.Random(seed)
    cache = [[None] * PAGE_TOKENS for _ in range(10)]
    scheduler = Scheduler(CacheManager(CacheSize(len(cache))), max_running=5, prefill_rows=64)
    texts = [[]]
    hits = 0
    for _ in range(600):
        if len(scheduler.waiting) < 2:
            start = rng.choice(texts[-6:])[: rng.randrange(200)]
            texts.append(start + rng.choices(range(3), k=rng.randint(1, 70)))
            scheduler.waiting.append(Sequence(texts[-1].copy()))
        for _, source, target in scheduler.admit():
            cache[target] = cache[source].copy()
        for sequence, count in scheduler.schedule().items():
            if sequence.cached_tokens:
                hits += 1
            for position in range(sequence.computed + count):
                page = cache[sequence.pages[position // PAGE_TOKENS]]
                prefix = sequence.tokens[: position + 1]
                if position >= sequence.computed:
                    page[position % PAGE_TOKENS] = prefix
                assert page[position % PAGE_TOKENS] == prefix
            scheduler.cache.advance(sequence, count)
            if not sequence.pending:
                sequence.tokens.append(rng.randrange(3))
        if scheduler.running and rng.random() < 0.2:
            scheduler.remove(rng.choice(scheduler.running))
        elif scheduler.running and rng.random() < 0.05:  # as a rollback does
            sequence = rng.choice(scheduler.running)
            scheduler.restart(sequence)
            sequence.tokens[-rng.randint(1, 9) :] = [2]
    for sequence in [*scheduler.running, *scheduler.waiting]:
        scheduler.remove(sequence)
    assert hits
    assert scheduler.cache.pages_in_use == 0


def test_reuse_is_exact_to_the_token():
    rng = random.Random(0)
    pool = PagePool(400)
    stored = [[]]
    for _ in range(60):
        tokens = rng.choice(stored)[: rng.randrange(200)] + rng.choices([1, 256, 257], k=30)
        prefix = pool.find(tokens)
        assert prefix.length == max(len(commonprefix([tokens, other])) for other in stored)
        table = pool.claim(prefix, len(tokens))
        pool.remember(table, tokens)
        pool.release(table)
        stored.append(tokens)


def test_a_long_prompt_leaves_room_for_short_ones_and_for_decoding():
    scheduler = Scheduler(CacheManager(CacheSize(200)), max_running=8, prefill_rows=128)
    long = Sequence([1] * 6000)
    short = Sequence([2] * 40)
    decoding = Sequence([3])
    scheduler.waiting += [long, short, decoding]
    scheduler.admit()
    assert scheduler.schedule() == {long: 88, short: 40, decoding: 1}
