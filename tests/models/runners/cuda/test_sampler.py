"""Sampling on the device, against sampling on the host."""

import json

import pytest

from castwell.grammars.constraint import Constraint
from castwell.grammars.vocabulary import Vocabulary
from castwell.models.loading.profile_run import profile_run
from castwell.models.protocol import Load, Sampling
from castwell.models.runners.cuda import runner as cuda_runner
from castwell.models.runners.cuda.runner import CudaRunner
from castwell.models.runners.cuda.sampler import CudaSampler, CudaSamples
from castwell.models.runners.portable import PortableRunner
from castwell.models.runners.protocol import CacheSize
from castwell.models.sampling.drafter import Drafter
from tests.models.synthetic import byte_level_tokenizer, compiler_for, step_loop_with, texts_from
from tests.models.tiny import CONTEXT, VOCABULARY_SIZE, tiny_model
from tests.support import ENGINES, record

pytestmark = pytest.mark.model


@pytest.fixture
def vocabulary():
    return Vocabulary(byte_level_tokenizer(290).to_str(), VOCABULARY_SIZE, [2])


@pytest.mark.parametrize("engine", ENGINES)
def test_the_device_picks_what_the_host_does(device, vocabulary, monkeypatch, engine):
    compile_on = compiler_for(vocabulary)
    schema = record(total={"type": "boolean"}, note={"type": "string", "maxLength": 9})
    constraints = Constraint("json", json.dumps(schema)), Constraint("regex", "(0123|4567){3}")
    samplings = [
        Sampling(temperature=0, repetition_penalty=1.5, logit_bias={40: 3.0}),
        Sampling(temperature=1.3, seed=1, frequency_penalty=1.0),
        Sampling(temperature=0.9, seed=2, top_k=5, top_p=0.8, min_p=0.05),
    ]
    runner = PortableRunner(tiny_model("llama").to(device), [])

    def texts(**parts):
        requests = [
            ([5, 6, 7], compile_on(constraint, engine), sampling, 28)
            for constraint in constraints
            for sampling in samplings
        ]
        return texts_from(step_loop_with(runner, 8, vocabulary, requests, **parts))

    fetch = CudaSamples.logits
    fetched_outputs = []

    def counted_fetch(samples, output, tokens):
        fetched_outputs.append(output)
        return fetch(samples, output, tokens)

    monkeypatch.setattr(CudaSamples, "logits", counted_fetch)
    on_host = texts()
    on_device = texts(drafter=Drafter(vocabulary, pass_rows=60), device_sampler=CudaSampler(runner))
    assert on_device == on_host
    assert len(fetched_outputs) < sum(map(len, on_host)) / 3


def test_halves_that_overlap_give_the_same_texts_across_preemption_and_aborts(device, vocabulary):
    compiled = compiler_for(vocabulary)(Constraint("regex", "(0123|4567){4}[a-z]{4}"))
    requests = [([3 + row] * (50 + 2 * row), compiled, Sampling(seed=row), 30) for row in range(6)]
    runner = PortableRunner(tiny_model("llama").to(device), [])
    expected = texts_from(step_loop_with(runner, 7, vocabulary, requests))

    drafter = Drafter(vocabulary, pass_rows=60)
    step_loop = step_loop_with(
        runner, 7, vocabulary, requests, drafter, device_sampler=CudaSampler(runner), pass_seconds=0
    )
    texts = {}
    voided = set()
    steps = 0
    while not step_loop.is_idle:
        underway = step_loop._underway.decodings if step_loop._underway else []
        if steps == 2:
            aborted = underway[0].generation.id
            step_loop.remove(aborted)
        texts |= {event.id: event.text for event in step_loop.step()}
        steps += 1
        for generation, _, _, removals in underway:
            if generation.removals != removals and generation.id not in texts:
                voided.add(generation.id)
    assert texts == {str(row): text for row, text in enumerate(expected) if str(row) != aborted}
    assert voided - {aborted}, "no sequence was preempted while its pass was underway"
    assert step_loop.load() == Load()


@pytest.mark.parametrize(
    ("fault", "words"), [(None, None), (lambda logits: -logits, "disagrees"), (len, "failed")]
)
def test_the_profile_run_checks_the_sampling_kernel(device, monkeypatch, fault, words):
    monkeypatch.setattr(cuda_runner, "BUCKETS", (1,))
    runner = CudaRunner(tiny_model("llama").to(device), CONTEXT, [])
    runner.allocate(CacheSize.of_each(1))
    if fault:
        fetch = CudaSamples.logits
        monkeypatch.setattr(CudaSamples, "logits", lambda *arguments: fault(fetch(*arguments)))
    profile = profile_run(runner, device, context=4, prefill_rows=5, outputs=7)
    assert len(runner.all_logits) == 8
    assert (profile.step_bytes > 0) == (device.type == "cuda")
    if fault:
        assert not profile.sampler
        assert words in profile.sampler_fault
    else:
        assert profile.sampler
        assert not profile.sampler_fault


def test_a_runner_that_offers_no_sampler_is_profiled_without_a_fault(device):
    runner = PortableRunner(tiny_model("llama").to(device), [])
    profile = profile_run(runner, device, context=4, prefill_rows=5, outputs=7)
    assert profile.sampler is None
    assert profile.sampler_fault is None
