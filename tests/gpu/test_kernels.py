import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from grammars.constraint import Constraint
from grammars.vocabulary import Vocabulary
from models.batch import Chunk
from models.drafting import Drafter
from models.gpu import runner as gpu_runner
from models.gpu.picker import DevicePicker
from models.gpu.runner import GpuRunner
from models.messages import Sampling
from models.portable import PortableRunner
from tests.models.synthetic import byte_level_tokenizer, compiler_for, stepper_with, texts_from
from tests.models.test_runners import LLAMA3, MIXED, SCALED_FROM, runner_for, worst_error
from tests.models.tiny import CONTEXT, stock_logits, tiny_model
from tests.support import ENGINES


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # rows of padding hold whatever the memory did
@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {"rope_parameters": LLAMA3 | SCALED_FROM, "num_attention_heads": 2}),
        ("qwen2", {"hidden_size": 96, "num_attention_heads": 3, "num_key_value_heads": 1, "head_dim": 32}),
        ("qwen3", {}),
        ("gemma2", {**MIXED, "attn_logit_softcapping": 2.0, "attn_implementation": "eager", "head_dim": 24}),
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
    passes = [[(long, 0, 69), (short, 0, 3)], [(short, 3, 6), (long, 69, 72)], [(long, 72, 74), (short, 6, 7)]]
    for parts in [*passes, [(long, 74, 75)]]:
        runner.run([Chunk(text[start:end], start, pages[id(text)], [True]) for text, start, end in parts])
        for output, (text, _, end) in enumerate(parts):
            np.testing.assert_allclose(runner.logits(output, None), expected[id(text)][end - 1], atol=2e-3)
        if parts is passes[0]:
            runner.copy_page(0, 4)
            pages[id(long)] = [3, 4]


@pytest.mark.parametrize("engine", ENGINES)
def test_the_device_picks_what_the_host_does(device, monkeypatch, engine):
    vocabulary = Vocabulary(byte_level_tokenizer(290).to_str(), 300, [2])
    compile_on = compiler_for(vocabulary)
    schema = '{"properties": {"total": {"type": "boolean"}, "note": {"type": "string"}}, "required": ["total", "note"]}'
    constraints = Constraint("json", '{"type": "object", ' + schema[1:]), Constraint("regex", "(0123|4567){3}")
    samplings = [
        Sampling(temperature=0, repetition_penalty=1.5, logit_bias={40: 3.0}),
        Sampling(temperature=1.3, seed=1, frequency_penalty=1.0),
        Sampling(temperature=0.9, seed=2, top_k=5, top_p=0.8, min_p=0.05),
    ]
    runner = PortableRunner(tiny_model("llama").to(device))
    runner.allocate(8)

    def texts(drafter=None, picker=None):
        requests = [([5, 6, 7], compile_on(c, engine), sampling, 28) for c in constraints for sampling in samplings]
        return texts_from(stepper_with(runner, 8, vocabulary, requests, drafter, picker))

    on_host, fetched, fetch = texts(), [], runner.logits
    monkeypatch.setattr(runner, "logits", lambda *arguments: fetched.append(1) or fetch(*arguments))
    assert texts(Drafter(vocabulary, pass_rows=60), DevicePicker(runner)) == on_host
    assert len(fetched) < sum(map(len, on_host)) / 3


@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_compiles_for_real_cards(capability):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.gpu.ahead_of_time", str(capability)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert set(result.stdout.split()) == {"attend", "merge_splits", "add_and_normalize", "place", "gate", "score"}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")
def test_graphs_in_bfloat16_across_preemption(device):
    runner = runner_for(tiny_model("qwen3", torch.bfloat16).to(device))
    assert runner.name == "tuned"
    assert worst_error(tiny_model("qwen3", torch.bfloat16).float(), runner) < 0.15


def test_the_benchmark_runs():
    result = subprocess.run(
        [sys.executable, "-m", "benchmarks.gpu", "--tiny"], capture_output=True, text=True, check=False
    )
    assert "times as fast as `generate`" in result.stdout, result.stderr
