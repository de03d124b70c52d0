"""Window pages and recurrent state, against pretend stores that hold whole prefixes."""

import random

import pytest

from castwell.models.chat.image_spans import ImageSpan, PromptImages
from castwell.models.engine.cache_manager import CacheManager
from castwell.models.engine.scheduler import Scheduler
from castwell.models.engine.sequence import Sequence
from castwell.models.loading.cache_size import CacheNeeds
from castwell.models.runners.protocol import (
    NO_PAGE,
    PAGE_TOKENS,
    CacheLayout,
    CacheSize,
    Store,
    pages_for,
)

WINDOW = 70
IMAGE_TOKEN = 9


class PretendModel:
    """A token's cell holds the prefix that it was computed from, and so does a slot."""

    def __init__(self, size, window, rows=64):
        self.size = size
        self.window = window
        self.scheduler = Scheduler(CacheManager(size, window), max_running=5, prefill_rows=rows)
        self.stores = {store: {} for store in Store}
        self.rows = 0

    def step(self, rng):
        scheduler = self.scheduler
        for store, source, target in scheduler.admit():
            self.stores[store][target] = self.stores[store].get(source, {}).copy()
        for sequence, count in scheduler.schedule().items():
            is_decoding = count == sequence.pending
            draft = rng.choices(range(3), k=rng.randrange(4) if is_decoding else 0)
            if draft and not scheduler.cache.grow_for_draft(sequence, len(draft)):
                draft = []
            outputs = [False] * (len(draft) + is_decoding)
            self.run(sequence.chunk(count, draft, outputs), sequence.keyed_tokens() + draft)
            scheduler.cache.advance(sequence, count)
            if is_decoding and rng.random() < 0.1:
                sequence.computed -= 1  # as when the host runs out of time
            elif is_decoding:
                accepted = draft[: rng.randint(0, len(draft))]
                sequence.tokens += [*accepted, rng.randrange(3)]
                sequence.computed += len(accepted)

    def run(self, chunk, text):
        end = chunk.position + len(chunk.tokens)
        self.rows += len(chunk.tokens)
        assert not chunk.images or chunk.images.chunk_end(end) == end
        self.attend(Store.PAGES, chunk.pages, 0, chunk.position, text[:end])
        if self.window:
            first = max(chunk.position - self.window + 1, 0)
            self.attend(Store.WINDOW_PAGES, chunk.window_pages, first, chunk.position, text[:end])
        if self.size.states:
            slot = self.stores[Store.STATES].setdefault(chunk.state, {})
            if chunk.position:
                assert slot["absorbed"] + slot["kept"][: chunk.replayed] == text[: chunk.position]
            absorbed = end - len(chunk.needs_all_logits)
            slot.update(absorbed=text[:absorbed], kept=text[absorbed:end])

    def attend(self, store, table, first_visible, first_new, text):
        for position in range(first_visible, len(text)):
            number = table[position // PAGE_TOKENS]
            assert number != NO_PAGE
            page = self.stores[store].setdefault(number, {})
            if position >= first_new:
                page[position % PAGE_TOKENS] = text[: position + 1]
            assert page[position % PAGE_TOKENS] == text[: position + 1]

    def answer(self, sequences):
        """Return how many tokens of each came from the cache."""
        rng = random.Random(0)
        lengths = {sequence: len(sequence.tokens) for sequence in sequences}
        self.scheduler.waiting += sequences
        while self.scheduler.waiting or self.scheduler.running:
            self.step(rng)
            for sequence in self.scheduler.running.copy():
                if len(sequence.tokens) > lengths[sequence]:
                    self.scheduler.remove(sequence)
        return [sequence.cached_tokens for sequence in sequences]


def with_image(tokens, digest):
    span = ImageSpan(5, 85, digest, None)
    images = PromptImages([span], are_bidirectional=True)
    return Sequence(tokens[:5] + [IMAGE_TOKEN] * 80 + tokens[85:], images=images)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("window", "states"), [(WINDOW, 0), (0, 4), (WINDOW, 9), (0, 1)])
def test_a_sequence_only_ever_reads_its_own_past(seed, window, states):
    rng = random.Random(seed)
    model = PretendModel(CacheSize(16, 9, states), window)
    scheduler = model.scheduler
    sequences = [Sequence([])]
    for _ in range(250):
        if len(scheduler.waiting) < 2:
            start = rng.choice(sequences[-6:]).tokens[: rng.randrange(300)]
            tokens = start + rng.choices(range(3), k=rng.randint(1, 90))
            sequences.append(Sequence(tokens))
            if len(tokens) > 100 and rng.random() < 0.3:
                sequences[-1] = with_image(tokens, rng.choice([b"one", b"other"]))
            scheduler.waiting.append(sequences[-1])
        model.step(rng)
        if scheduler.running and rng.random() < 0.2:
            scheduler.remove(rng.choice(scheduler.running))
        elif scheduler.running and rng.random() < 0.05:  # as a rollback does
            sequence = rng.choice(scheduler.running)
            scheduler.restart(sequence)
            sequence.tokens[-rng.randint(1, 9) :] = [2]
    for sequence in [*scheduler.running, *scheduler.waiting]:
        scheduler.remove(sequence)
    assert any(sequence.cached_tokens for sequence in sequences)
    assert scheduler.cache.pages_in_use == 0


def test_a_sequence_needs_only_a_window_of_pages():
    model = PretendModel(CacheSize(pages=20, window_pages=4), WINDOW)
    tokens = list(range(1200))
    assert model.answer([Sequence(tokens.copy())]) == [0]
    assert model.answer([Sequence([*tokens, 7])]) == [1200]
    assert model.answer([Sequence([*tokens[:600], 7])]) == [0]


def test_an_instruction_gets_a_snapshot_once_a_second_prompt_shares_it():
    model = PretendModel(CacheSize(pages=50, states=6), window=0)
    prompts = [Sequence([1] * 150 + [2 + number] * 40) for number in range(9)]
    assert [model.answer([each]) for each in prompts] == [[0], [0], *[[150]] * 7]


def test_prompts_that_come_together_compute_their_instruction_once():
    model = PretendModel(CacheSize(pages=50, states=12), window=0)
    prompts = [Sequence([1] * 150 + [2 + number] * 40) for number in range(5)]
    assert model.answer(prompts) == [0, 150, 150, 150, 150]


def test_samples_of_one_prompt_compute_it_once():
    model = PretendModel(CacheSize(pages=50, states=12), window=0)
    assert model.answer([Sequence([1] * 150) for _ in range(3)]) == [0, 149, 149]


def test_the_cache_tells_images_apart_by_their_contents():
    model = PretendModel(CacheSize(50), window=0)
    digests = [b"one", b"other", b"one"]
    hits = [model.answer([with_image([1] * 120, digest)]) for digest in digests]
    assert hits == [[0], [5], [119]]


@pytest.mark.parametrize("seed", range(5))
def test_the_stores_keep_to_their_memory_and_hold_a_context(seed):
    rng = random.Random(seed)
    for _ in range(200):
        window = rng.choice([0, 512, 4096])
        page_bytes = rng.choice([1000, 30_000, 0 if window else 1])
        layout = CacheLayout(page_bytes, 5000 * bool(window), rng.choice([0, 90_000]), window)
        needs = CacheNeeds(layout, rng.choice([8192, 40_000]), rng.choice([1, 128]), 128)
        memory = 2 * needs.context_bytes() + 2 * layout.state_bytes + rng.choice([0, 10**5, 10**9])
        size = needs.divide(memory)
        assert sum(count * each for count, each in zip(size, layout, strict=False)) <= memory
        assert needs.longest_sequence(size) >= needs.context
        assert size.pages >= pages_for(needs.context)
        assert bool(size.states) == bool(layout.state_bytes)


def test_a_context_that_cannot_fit_leaves_room_for_a_batch():
    layout = CacheLayout(page_bytes=1000, window_page_bytes=1000, state_bytes=2000, window=128)
    size = CacheNeeds(layout, context=10**6, sequences=128, pass_rows=128).divide(2 * 10**6)
    assert size.states >= 48
    assert size.window_pages >= 32


def test_more_clients_than_slots_still_share_their_instruction():
    model = PretendModel(CacheSize(pages=50, states=4), window=0)
    prompts = [Sequence([1] * 150 + [2 + number] * 9) for number in range(3)]
    assert model.answer(prompts) == [0, 150, 150]
