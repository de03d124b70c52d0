"""Images, from a request's messages to the text that the worker writes."""

import gc
import itertools
import threading
import weakref
from contextlib import closing
from queue import SimpleQueue

import pytest
import torch

from castwell.app.api.messages import Message
from castwell.models.chat.prompt import ChatPrompt
from castwell.models.engine import worker
from castwell.models.engine.preprocessing import Preprocessor
from castwell.models.loading import loader
from castwell.models.packing import Packer
from castwell.models.protocol import Budget, Close, Generate, Report, Sampling, WorkerSettings
from castwell.models.vision import encoder
from castwell.models.vision.families import family_of
from castwell.models.vision.tower import VisionTower
from tests.models.vision.tiny import FAMILIES, image_part, noise, save_checkpoint
from tests.support import wait_until

pytestmark = pytest.mark.model

NEW_TOKENS = 10
TOLERANCE = 5e-4
GREEDY = Sampling(temperature=0, logit_bias={2: -100})


def prompt_of(*parts):
    content = [
        {"type": "text", "text": part} if isinstance(part, str) else image_part(part)
        for part in parts
    ]
    return ChatPrompt([Message(role="user", content=content).for_template()])


class Worker:
    """The worker's parts, in this process."""

    def __init__(self, folder):
        settings = WorkerSettings(str(folder), "cpu", "float32", kv_cache_mb=8, threads=1)
        self.model = model = loader.load(settings)
        self.failures = SimpleQueue()
        self.preprocessor = Preprocessor(
            model.renderer,
            model.vocabulary,
            None,
            model.defaults,
            self.failures.put,
            model.image_encoder,
        )
        self._step_loop = worker._build_step_loop(model, settings)
        self._numbers = itertools.count()

    def submit(self, prompt, tenant=0):
        name = str(next(self._numbers))
        request = Generate(
            prompt, None, GREEDY, budget=Budget(NEW_TOKENS), report=Report(logprobs=0)
        )
        self.preprocessor.receive(Packer(name, tenant, 0).pack(name, request))
        return name

    def next_ready(self):
        wait_until(lambda: not (self.preprocessor.ready.empty() and self.failures.empty()))
        assert self.failures.empty(), self.failures.get()
        return self.preprocessor.ready.get()

    def answer(self, *prompts, tenant=0):
        """Run them in one batch."""
        names = [self.submit(prompt, tenant) for prompt in prompts]
        for _ in names:
            self._step_loop.add(self.next_ready())
        results = {}
        while not self._step_loop.is_idle:
            results |= {done.id: done for done in self._step_loop.step()}
        return [results[name] for name in names]

    def close(self):
        self.preprocessor.close()


@torch.inference_mode()
def stock_answer(model, processor, parts):
    """Return the prompt's length, and each new token with its log-probability."""
    content = [
        {"type": "text", "text": part} if isinstance(part, str) else {"type": "image"}
        for part in parts
    ]
    messages = [{"role": "user", "content": content}]
    text = processor.apply_chat_template(messages, add_generation_prompt=True)
    images = [part for part in parts if not isinstance(part, str)]
    inputs = processor(images=images or None, text=[text], return_tensors="pt")
    output = model.generate(
        **inputs,
        max_new_tokens=NEW_TOKENS,
        do_sample=False,
        suppress_tokens=[0, 1, 2, *range(290, 320)],
        output_logits=True,
        return_dict_in_generate=True,
    )
    length = inputs["input_ids"].shape[1]
    tokens = output.sequences[0, length:].tolist()
    logprobs = torch.cat(output.logits).log_softmax(-1)[range(NEW_TOKENS), tokens]
    return length, tokens, logprobs.tolist()


@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_text_is_that_of_transformers(family, tmp_path):
    stock = save_checkpoint(family, tmp_path)
    first = ["Look: ", noise(1), "What is it?"]
    cases = [
        first,
        ["Look: ", noise(2), "What is it?"],  # the same tokens
        ["Look: ", noise(1), "Who made it?"],
        [noise(3, 24, 60), noise(1), " or ", noise(3, 24, 60)],
        ["No picture here."],
    ]
    with closing(Worker(tmp_path)) as served:
        prompts = [prompt_of(*parts) for parts in cases]
        results = served.answer(prompts[0]) + served.answer(*prompts)
        (others,) = served.answer(prompts[0], tenant=1)
        pieces = served.model.vocabulary.tokens

    for parts, done in zip([first, *cases], results, strict=True):
        length, tokens, logprobs = stock_answer(*stock, parts)
        assert done.usage.prompt_tokens == length
        assert [score.data for score in done.scores] == [pieces[token] for token in tokens]
        assert [score.logprob for score in done.scores] == pytest.approx(logprobs, abs=TOLERANCE)
    alone, again, swapped = (done.usage.cached_tokens for done in results[:3])
    assert alone == others.usage.cached_tokens == 0
    assert again > results[0].usage.prompt_tokens / 2 > swapped
    one, other = ([score.logprob for score in done.scores] for done in results[1:3])
    assert one != pytest.approx(other, abs=10 * TOLERANCE)  # or the image would not be tested


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("idefics3")
    save_checkpoint("idefics3", folder)
    return folder


@pytest.fixture
def served(folder):
    with closing(Worker(folder)) as served:
        yield served


class Gate:
    """Counts the pieces that reach the vision encoder, and holds them while it is shut."""

    def __init__(self):
        self.pieces = 0
        self.reached = threading.Event()
        self.open = threading.Event()
        self.open.set()


@pytest.fixture
def gate(monkeypatch):
    gate = Gate()
    embed = VisionTower._embed

    def held(tower, piece):
        gate.pieces += 1
        gate.reached.set()
        assert gate.open.wait(60)
        return embed(tower, piece)

    monkeypatch.setattr(VisionTower, "_embed", held)
    return gate


def test_an_image_is_encoded_once_for_each_tenant(served, gate):
    served.answer(prompt_of(noise(1)))
    tiles = gate.pieces
    served.answer(prompt_of("Again: ", noise(1), noise(1)), prompt_of(noise(1), "?"))
    assert gate.pieces == tiles
    served.answer(prompt_of(noise(1)), tenant=1)
    assert gate.pieces == 2 * tiles


def test_encoding_holds_up_no_other_request_and_ends_with_its_own(served, gate):
    served.answer(prompt_of(noise(1)))
    tiles = gate.pieces
    gate.open.clear()
    gate.reached.clear()
    slow = served.submit(prompt_of(noise(2)))
    assert gate.reached.wait(60)
    assert all(done.text for done in served.answer(prompt_of("Hi"), prompt_of(noise(1))))

    served.preprocessor.receive(Close(slow, []))
    gate.open.set()
    served.answer(prompt_of(noise(3)))
    assert gate.pieces == tiles + 1 + tiles
    assert served.failures.empty()


def test_too_many_tokens_are_refused_before_anything_is_encoded(served, gate):
    served.submit(prompt_of(*map(noise, range(8))))
    (failed,) = served.failures.get(timeout=60)
    assert failed.code == "context_length_exceeded"
    assert "with its images" in failed.message
    assert gate.pieces == 0


def test_embeddings_that_wait_are_bounded(served, monkeypatch):
    monkeypatch.setattr(encoder, "_TENANT_BYTES", 1)
    served.answer(prompt_of(noise(1)))
    served.submit(prompt_of(noise(2)))
    assert served.failures.get(timeout=60)[0].code == "overloaded"
    assert served.answer(prompt_of(noise(2)), tenant=1)[0].text


def test_the_cache_drops_the_least_recently_used():
    cache = encoder._Cache(max_bytes=8)
    for digest in [b"a", b"b", b"c"]:
        cache.add(encoder.EncodedImage(digest, "", [torch.zeros(1)], None))
        cache.get(b"a")
    assert [bool(cache.get(digest)) for digest in [b"a", b"b", b"c"]] == [True, False, True]


def test_a_placeholders_name_stays_text(served):
    served.submit(prompt_of("<image> and ", noise(1), "<image>"))
    generation = served.next_ready()
    assert generation.prompt.data.count(b"<image>") == 2
    spanned = sum(span.end - span.start for span in generation.images.spans)
    assert generation.tokens.count(290) == spanned


def test_the_encoder_lets_the_language_model_be_freed(tmp_path):
    model, _ = save_checkpoint("gemma3", tmp_path)
    tower = VisionTower(model, family_of(model.config))
    text_weights = [weakref.ref(weight) for weight in model.get_decoder().parameters()]
    model.config._attn_implementation = "castwell_paged"  # as a runner does during a pass
    del model
    gc.collect()
    assert not any(weight() is not None for weight in text_weights)
    assert tower.encode({"pixel_values": torch.ones(1, 3, 32, 32)}).shape == (1, 16, 64)
