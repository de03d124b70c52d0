"""Attention and the delta rule by themselves, where whole models would be slow to reach."""

import random

import pytest
import torch

from castwell.models.runners.cuda import recurrence, spans
from castwell.models.runners.cuda.attention import max_span_rows, paged_attention
from castwell.models.runners.cuda.batch import BatchLayout, Pass
from castwell.models.runners.protocol import NO_PAGE, PAGE_TOKENS, CacheSize, Chunk, pack_rows
from castwell.models.runners.stock import Attention
from castwell.models.runners.tensor_cache import TensorCache
from castwell.models.runners.torch_attention import attend_causally, first_visible

pytestmark = pytest.mark.model

SIZE = CacheSize.of_each(6)


def batch_of(chunks, cache, span_rows, device):
    given = Pass.of(chunks)
    layout = BatchLayout(len(given.rows.tokens), len(given.rows.spans(span_rows)), span_rows)
    numbers = torch.from_numpy(layout.encode(given, cache.layout, SIZE))
    return layout.view(numbers.to(device), eager=given)


@pytest.mark.parametrize(
    ("options", "key_size", "value_size"),
    [
        ({"sinks": torch.tensor([3.0, -1.0, 6.0, 0.0])}, 24, 16),
        ({"window": 150, "soft_cap": 2.0}, 16, 40),
        ({"window": 99, "is_chunked": True}, 16, 16),
        ({"window": 20}, 512, 512),
    ],
)
def test_split_and_unsplit_attention_match_plain_torch(device, options, key_size, value_size):
    """The long context is split, and the pages that its window has left behind are gone."""
    torch.manual_seed(0)
    attention = Attention(0, key_size**-0.5, **options)
    if attention.sinks is not None:
        attention = attention._replace(sinks=attention.sinks.to(device))
    keys = torch.randn(300, 2, key_size, device=device)
    values = torch.randn(300, 2, value_size, device=device)
    queries = torch.randn(7, 4, key_size, device=device)
    cache = TensorCache()
    cache.add_layer(0, attention.window, keys, values)
    cache.allocate(SIZE)
    pages = [4, 2, 5, 0, 3]
    slots = [
        pages[token // PAGE_TOKENS] * PAGE_TOKENS + token % PAGE_TOKENS for token in range(300)
    ]
    cache.layers[0].write(torch.tensor(slots), keys, values)

    gone = first_visible(attention, 295) // PAGE_TOKENS
    long = Chunk([0] * 5, 295, pages, [], window_pages=[NO_PAGE] * gone + pages[gone:])
    short = Chunk([0] * 2, 10, pages[:1], [])
    batch = batch_of([long, short], cache, max_span_rows(4, cache.layers[0]), device)
    assert batch.part_counts.tolist() == [3] * 5 + [0] * 2
    found = paged_attention(attention, queries, cache.layers[0], batch)
    expected = [
        attend_causally(attention, queries[:5], keys, values),
        attend_causally(attention, queries[5:], keys[:12], values[:12]),
    ]
    torch.testing.assert_close(found, torch.cat(expected), atol=1e-4, rtol=0)


def test_splits_go_by_the_context_and_always_fit_their_buffers():
    def split(sizes, span_rows=8):
        rows = pack_rows([Chunk([0] * count, position, [0], []) for count, position in sizes])
        splits = spans.split_spans(rows, span_rows)
        assert len(splits) <= spans.max_splits(len(rows.spans(span_rows)))
        parts = sum(each.rows for each in splits if each.siblings > 1)
        assert parts <= spans.max_parts(len(rows.tokens), span_rows)
        return [each.siblings for each in splits if each.number == 0]

    assert split([(1, 50)]) == [1]
    assert split([(1, 30_000)]) == [spans.MAX_SPLITS]
    assert split([(1, 1000)] * 128) == [1] * 128
    assert split([(1, 100)] * 100 + [(1, 30_000)]) == [1] * 100 + [spans.MAX_SPLITS]
    rng = random.Random(0)
    for _ in range(200):
        counts = rng.choices([1, 1, 8, 50], k=rng.randrange(1, 80))
        split([(count, int(2 ** rng.uniform(0, 17))) for count in counts], rng.choice([1, 8, 64]))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="its kernels are tuned on a CUDA card")
@pytest.mark.skipif(not recurrence._HAS_FLA, reason="needs the cuda extra")
def test_flash_linear_attention_and_our_kernel_take_over_from_each_other(device, monkeypatch):
    torch.manual_seed(0)
    sizes = recurrence.ScanSizes(key_heads=1, heads=2, key_size=64, value_size=64)
    vectors = torch.randn(22, sum(sizes.columns), device=device).half()
    gates = torch.rand(22, 4, device=device) * torch.tensor([1, 1, -0.1, -0.1], device=device)
    chunks = [
        Chunk([0] * 8, 0, [0], [], state=1),
        Chunk([0] * 10, 8, [0], [True] * 2, state=1),
        Chunk([0] * 4, 18, [0], [True], state=1, replayed=2),
    ]

    @torch.inference_mode()
    def results(long_chunk_rows):
        monkeypatch.setattr(recurrence, "_LONG_CHUNK_ROWS", long_chunk_rows)
        cache = TensorCache()
        rule = recurrence.Scan(cache, 0, sizes, vectors, is_delta_rule=True)
        cache.allocate(SIZE)
        for tensor in cache.states.values():
            tensor.fill_(7)  # what an earlier sequence left
        found = []
        for chunk in chunks:
            rows = slice(chunk.position, chunk.position + len(chunk.tokens))
            found.append(rule(vectors[rows], gates[rows], batch_of([chunk], cache, 8, device)))
        return torch.cat(found)

    torch.testing.assert_close(results(2), results(1000), atol=1e-3, rtol=0)
