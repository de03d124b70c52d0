import itertools
import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from castwell.grammars.constraint import Constraint
from castwell.grammars.vocabulary import Vocabulary
from castwell.models.protocol import Load, Sampling
from castwell.models.runners import stock
from castwell.models.runners.cuda import runner as gpu_runner
from castwell.models.runners.cuda.profile_run import rehearse
from castwell.models.runners.cuda.runner import GpuRunner
from castwell.models.runners.cuda.sampler import CudaSampler, CudaSamples
from castwell.models.runners.portable import PortableRunner
from castwell.models.runners.protocol import Chunk
from castwell.models.sampling.drafter import Drafter
from tests.models.runners.test_runners import (
    FAMILIES,
    LLAMA3,
    MIXED,
    SCALED_FROM,
    runner_for,
    worst_error,
)
from tests.models.synthetic import byte_level_tokenizer, compiler_for, step_loop_with, texts_from
from tests.models.tiny import CONTEXT, stock_logits, tiny_model
from tests.support import ENGINES, record


@pytest.mark.filterwarnings(
    "ignore::RuntimeWarning"
)  # rows of padding hold whatever the memory did
@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {"rope_parameters": LLAMA3 | SCALED_FROM, "num_attention_heads": 2}),
        (
            "qwen2",
            {"hidden_size": 96, "num_attention_heads": 3, "num_key_value_heads": 1, "head_dim": 32},
        ),
        ("qwen3", {}),
        (
            "gemma2",
            {
                **MIXED,
                "attn_logit_softcapping": 2.0,
                "attn_implementation": "eager",
                "head_dim": 24,
            },
        ),
        ("gpt2", {}),
    ],
)
def test_logits_match_the_stock_model(device, monkeypatch, family, options):
    """The passes take the eager path, then padded buckets with few and with many splits of the context."""
    monkeypatch.setattr(gpu_runner, "BUCKETS", (1, 4, 8))
    model = tiny_model(family, **options).to(device)
    runner = GpuRunner(model, CONTEXT)
    runner.allocate(5)
    long, short = list(range(100, 175)), list(range(3, 12))
    expected = {id(text): stock_logits(model, text) for text in (long, short)}
    pages = {id(long): [3, 0], id(short): [1]}
    passes = [
        [(long, 0, 69), (short, 0, 3)],
        [(short, 3, 6), (long, 69, 72)],
        [(long, 72, 74), (short, 6, 7)],
    ]
    for parts in [*passes, [(long, 74, 75)]]:
        runner.run(
            [Chunk(text[start:end], start, pages[id(text)], [True]) for text, start, end in parts]
        )
        for output, (text, _, end) in enumerate(parts):
            np.testing.assert_allclose(
                runner.logits(output, None), expected[id(text)][end - 1], atol=2e-3
            )
        if parts is passes[0]:
            runner.copy_page(0, 4)
            pages[id(long)] = [3, 4]


@pytest.mark.parametrize("engine", ENGINES)
def test_the_device_picks_what_the_host_does(device, monkeypatch, engine):
    vocabulary = Vocabulary(byte_level_tokenizer(290).to_str(), 300, [2])
    compile_on = compiler_for(vocabulary)
    schema = record(total={"type": "boolean"}, note={"type": "string", "maxLength": 9})
    constraints = Constraint("json", json.dumps(schema)), Constraint("regex", "(0123|4567){3}")
    samplings = [
        Sampling(temperature=0, repetition_penalty=1.5, logit_bias={40: 3.0}),
        Sampling(temperature=1.3, seed=1, frequency_penalty=1.0),
        Sampling(temperature=0.9, seed=2, top_k=5, top_p=0.8, min_p=0.05),
    ]
    runner = PortableRunner(tiny_model("llama").to(device))
    runner.allocate(8)

    def texts(**parts):
        requests = [
            ([5, 6, 7], compile_on(c, engine), sampling, 28)
            for c in constraints
            for sampling in samplings
        ]
        return texts_from(step_loop_with(runner, 8, vocabulary, requests, **parts))

    on_host, fetched, fetch = texts(), [], CudaSamples.logits
    monkeypatch.setattr(
        CudaSamples, "logits", lambda *arguments: fetched.append(1) or fetch(*arguments)
    )
    assert (
        texts(drafter=Drafter(vocabulary, pass_rows=60), device_sampler=CudaSampler(runner))
        == on_host
    )
    assert len(fetched) < sum(map(len, on_host)) / 3


def test_halves_that_overlap_give_the_same_texts_across_preemption_and_aborts(device):
    vocabulary = Vocabulary(byte_level_tokenizer(290).to_str(), 300, [2])
    compiled = compiler_for(vocabulary)(Constraint("regex", "(0123|4567){4}[a-z]{4}"))
    requests = [([3 + row] * (50 + 2 * row), compiled, Sampling(seed=row), 30) for row in range(6)]
    runner = PortableRunner(tiny_model("llama").to(device))
    runner.allocate(7)
    expected = texts_from(step_loop_with(runner, 7, vocabulary, requests))

    picker, drafter = CudaSampler(runner), Drafter(vocabulary, pass_rows=60)
    step_loop = step_loop_with(
        runner, 7, vocabulary, requests, drafter, device_sampler=picker, pass_seconds=0
    )
    texts, voided = {}, set()
    for step in itertools.takewhile(lambda _: not step_loop.is_idle, itertools.count()):
        underway = step_loop._underway.decodings if step_loop._underway else []
        if step == 2:
            aborted = underway[0].generation.id
            step_loop.remove(aborted)
        texts |= {event.id: event.text for event in step_loop.step()}
        for generation, _, _, removals in underway:
            if generation.removals != removals and generation.id not in texts:
                voided.add(generation.id)
    assert texts == {str(row): text for row, text in enumerate(expected) if str(row) != aborted}
    assert voided - {aborted}, "no sequence was preempted while its pass was underway"
    assert step_loop.load() == Load()


@pytest.mark.parametrize(
    ("fault", "words"), [(None, None), (lambda logits: -logits, "disagrees"), (len, "failed")]
)
def test_the_rehearsal_checks_the_sampling_kernel(device, monkeypatch, fault, words):
    monkeypatch.setattr(gpu_runner, "BUCKETS", (1,))
    runner = GpuRunner(tiny_model("llama").to(device), CONTEXT)
    runner.allocate(1)
    if fault:
        fetch = CudaSamples.logits
        monkeypatch.setattr(CudaSamples, "logits", lambda *arguments: fault(fetch(*arguments)))
    picker, reserve, reason = rehearse(runner, context=4, prompt_rows=5, outputs=7)
    assert (len(runner.all_logits), reserve > 0) == (8, device.type == "cuda")
    assert (picker and not reason) if fault is None else (not picker and words in reason)


@pytest.mark.parametrize(
    ("family", "_", "options"), [entry for entry in FAMILIES if entry[1] == "portable"]
)
def test_stock_modules_read_no_result_on_the_host(family, _, options):
    """If they did, they could not be captured in a graph. GPT-2 does only if it has a padding token."""

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, _, arguments=(), options=None):
            operations.add(operation)
            return operation(*arguments, **options or {})

    model, rows, operations = (
        tiny_model(family, **options, pad_token_id=None),
        torch.arange(4),
        set(),
    )
    with torch.no_grad(), Watch():
        stock.stock_logits(model, rows, rows, None, lambda _, query, *__: query.contiguous())
    waiting = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    assert operations
    assert {operation for operation in operations if waiting & set(operation.tags)} <= {
        torch.ops.aten.index.Tensor
    }


@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_compiles_for_real_cards(capability):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.models.runners.cuda.ahead_of_time", str(capability)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert set(result.stdout.split()) == {
        "attend",
        "merge_splits",
        "add_and_normalize",
        "place",
        "gate",
        "score",
    }


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")
@pytest.mark.parametrize(("family", "options"), [("qwen3", {}), ("gemma3_text", MIXED)])
def test_graphs_in_bfloat16_across_preemption(device, family, options):
    runner = runner_for(tiny_model(family, torch.bfloat16, **options).to(device))
    assert (runner.name, len(runner._graphs)) == ("tuned", len(gpu_runner.BUCKETS))
    assert worst_error(tiny_model(family, torch.bfloat16, **options).float(), runner) < 0.15


def test_the_benchmark_runs():
    result = subprocess.run(
        [sys.executable, "-m", "benchmarks.gpu", "--tiny"],
        capture_output=True,
        text=True,
        check=False,
    )
    assert "times as fast as `generate`" in result.stdout, result.stderr
