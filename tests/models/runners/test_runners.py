"""Logits from packed, paged batches against the stock forward pass."""

import os
import subprocess
import sys

import pytest
import torch

from castwell.models.errors import StartError
from castwell.models.loading.checkpoint import quantize
from castwell.models.runners.cpu import features
from castwell.models.runners.cpu.features import HAS_BFLOAT16, HAS_INT8
from castwell.models.runners.cpu.runner import CpuRunner
from castwell.models.runners.protocol import CacheSize, Chunk
from tests.models.adapters import assert_mixed_batch_matches_peft
from tests.models.runners.support import FAMILIES, GEMMA4, LFM3, QWEN3_5, runner_for, worst_error
from tests.models.tiny import CONTEXT, tiny_model

pytestmark = pytest.mark.model


@pytest.mark.parametrize(("family", "runner_name", "options"), FAMILIES)
def test_logits_match_the_stock_model(family, runner_name, options):
    model = tiny_model(family, **options)
    for name, buffer in model.named_buffers():
        if name.endswith("layer_scalar"):  # it starts as 1
            buffer.uniform_(0.5, 1.5)
    runner = runner_for(model)
    assert runner.name == runner_name
    assert worst_error(model, runner) < 1e-3


@pytest.mark.parametrize(
    ("family", "options"), [("qwen3_5_text", QWEN3_5), ("lfm3", LFM3), ("gemma4_text", GEMMA4)]
)
def test_tuned_logits_do_not_depend_on_where_passes_cut_a_sequence(family, options):
    runner = CpuRunner(tiny_model(family, **options), CONTEXT, threads=2, adapters=[])
    runner.allocate(CacheSize.of_each(3))
    tokens = list(range(100, 250))
    pages = [2, 0, 1]
    runner.run([Chunk(tokens, 0, pages, [True])])
    whole = runner.logits(0, None).copy()

    runner.run([Chunk(tokens[:70], 0, pages, [])])
    runner.run([Chunk([*tokens[70:140], 5, 6], 70, pages, [False] * 9)])
    runner.run([Chunk(tokens[140:], 140, pages, [True] * 10, replayed=7)])
    assert (runner.logits(9, None) == whole).all()


@pytest.mark.parametrize(
    ("family", "options"), [("qwen3_5_text", QWEN3_5), ("lfm3", LFM3), ("gemma4_text", GEMMA4)]
)
def test_tuned_adapters_reach_every_kind_of_layer(tmp_path, family, options):
    configs = [{"r": 16, "target_modules": "all-linear"}, {"target_modules": ["q_proj"]}]
    runner = assert_mixed_batch_matches_peft(
        tiny_model(family, **options), tmp_path, configs, runner_for
    )
    assert runner.name == "tuned"


def test_weights_from_a_bfloat16_checkpoint_lose_nothing_in_float32():
    model = tiny_model("llama")
    for parameter in model.parameters():
        parameter.data = parameter.data.bfloat16().float()
    assert worst_error(model, CpuRunner(model, CONTEXT, threads=3, adapters=[])) < 1e-3


def test_bfloat16_is_within_its_rounding():
    model = tiny_model("qwen3", torch.bfloat16)
    runner = runner_for(model)
    assert runner.name == ("tuned" if HAS_BFLOAT16 else "portable")
    assert worst_error(tiny_model("qwen3", torch.bfloat16).float(), runner) < 0.15


def test_int8_stays_close_to_the_full_precision_model():
    model = tiny_model("qwen2")
    quantize(model)
    runner = runner_for(model)
    assert runner.name == ("tuned" if HAS_INT8 else "portable")
    assert 1e-3 < worst_error(tiny_model("qwen2"), runner) < 0.4


@pytest.mark.skipif(features.LANES == 8, reason="without AVX-512, the other tests do this")
def test_the_kernels_also_work_with_only_avx2():
    environment = os.environ | {
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma",
    }
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "tuned or bfloat16 or int8"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    ("family", "options", "name"),
    [
        ("bloom", {}, "BloomForCausalLM"),
        ("mamba", {}, "MambaForCausalLM"),
    ],
)
def test_an_architecture_that_cannot_be_packed_is_refused_by_name(family, options, name):
    with pytest.raises(StartError, match=name):
        runner_for(tiny_model(family, **options))
