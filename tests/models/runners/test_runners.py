"""Logits from packed, paged batches against the stock forward pass."""

import os
import random
import subprocess
import sys

import numpy as np
import pytest
import torch

from castwell.models.engine.kv_cache import PagePool
from castwell.models.engine.scheduler import Scheduler
from castwell.models.engine.sequence import Sequence
from castwell.models.errors import StartError
from castwell.models.loading.checkpoint import quantize
from castwell.models.loading.loader import choose_runner
from castwell.models.runners.cpu.runner import CpuRunner
from castwell.models.runners.cpu.simd import HAS_BFLOAT16, HAS_INT8
from castwell.models.runners.protocol import Chunk
from tests.models.tiny import CONTEXT, stock_logits, tiny_model

LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 8.0}
SCALED_FROM = {"original_max_position_embeddings": 64, "rope_theta": 10000.0}
WINDOW = {"sliding_window": 24}
MIXED = {**WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
FAMILIES = [
    ("llama", "tuned", {"rope_parameters": LLAMA3 | SCALED_FROM}),
    ("llama", "tuned", {"tie_word_embeddings": True, "num_attention_heads": 2, "head_dim": 128}),
    ("qwen2", "tuned", {"rope_parameters": YARN | SCALED_FROM}),
    ("qwen3", "tuned", {}),
    ("mistral", "tuned", {"sliding_window": None}),
    ("llama", "portable", {"head_dim": 24}),
    ("mistral", "portable", WINDOW),
    ("qwen2", "portable", {**MIXED, "use_sliding_window": True}),
    (
        "qwen3_moe",
        "portable",
        {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
    ),
    (
        "gemma2",
        "portable",
        {**MIXED, "attn_logit_softcapping": 2.0, "attn_implementation": "eager"},
    ),
    ("gemma3_text", "portable", MIXED),
    ("phi3", "portable", {**WINDOW, "head_dim": 32}),
    ("smollm3", "portable", {"no_rope_layers": [1, 0]}),
    ("gpt2", "portable", {}),
]


def worst_error(model, runner):
    """Drive a runner as the worker does, with shared prefixes, chunks, rejected drafts and too few pages."""
    rng = random.Random(0)
    runner.allocate(7)
    scheduler = Scheduler(PagePool(7), max_running=4, prefill_rows=48)
    shared = rng.choices(range(300), k=100)
    texts = {}
    for cut, own in [(100, 20), (70, 50), (0, 110), (100, 15), (3, 1), (64, 60)]:
        text = shared[:cut] + rng.choices(range(300), k=own + 40)
        scheduler.waiting.append(sequence := Sequence(text[: cut + own]))
        texts[sequence] = text, stock_logits(model, text)
    worst, preemptions = 0, 0
    while scheduler.waiting or scheduler.running:
        for source, target in scheduler.admit():
            runner.copy_page(source, target)
        waiting = len(scheduler.waiting)
        counts, chunks = scheduler.schedule(), []
        preemptions += len(scheduler.waiting) - waiting
        for sequence, count in counts.items():
            tokens, wide = sequence.tokens[sequence.computed :][:count], []
            if count == sequence.pending:
                wrong_draft = (
                    [7] * 3 * scheduler.pool.grow(sequence.pages, len(sequence.tokens) + 3)
                )
                tokens, wide = (
                    tokens + wrong_draft,
                    [rng.random() < 0.5 for _ in range(len(wrong_draft) + 1)],
                )
            chunks.append(Chunk(tokens, sequence.computed, sequence.pages, wide))
        runner.run(chunks)
        output = 0
        for (sequence, count), chunk in zip(counts.items(), chunks, strict=True):
            scheduler.advance(sequence, count)
            if chunk.needs_all_logits:
                text, expected = texts[sequence]
                some = rng.choice([None, np.array([0, 17, 299])])
                wanted = expected[sequence.computed - 1][slice(None) if some is None else some]
                worst = max(
                    worst, np.abs(runner.logits(output, some) - wanted).max() / expected.std()
                )
                sequence.tokens.append(text[len(sequence.tokens)])
                if sequence.tokens == text:
                    scheduler.remove(sequence)
            output += len(chunk.needs_all_logits)
    assert preemptions
    assert any(sequence.cached_tokens % 64 for sequence in texts)
    assert scheduler.pool.in_use == 0
    return worst


def runner_for(model):
    return choose_runner(model, CONTEXT, 2, list(range(3, 23)))[0]


@pytest.mark.parametrize(("family", "path", "options"), FAMILIES)
def test_logits_match_the_stock_model(family, path, options):
    model = tiny_model(family, **options)
    runner = runner_for(model)
    assert path == runner.name
    assert worst_error(model, runner) < 1e-3


def test_weights_from_a_bfloat16_checkpoint_lose_nothing_in_float32():
    model = tiny_model("llama")
    for parameter in model.parameters():
        parameter.data = parameter.data.bfloat16().float()
    assert worst_error(model, CpuRunner(model, CONTEXT, threads=3)) < 1e-3


def test_bfloat16_is_within_its_rounding():
    model = tiny_model("qwen3", torch.bfloat16)
    runner = runner_for(model)
    assert runner.name == ("tuned" if HAS_BFLOAT16 else "portable")
    assert worst_error(tiny_model("qwen3", torch.bfloat16).float(), runner) < 0.15


def test_int8_stays_close_to_the_full_precision_model():
    quantize(model := tiny_model("qwen2"))
    runner = runner_for(model)
    assert runner.name == ("tuned" if HAS_INT8 else "portable")
    assert 1e-3 < worst_error(tiny_model("qwen2"), runner) < 0.4


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="needs x86")
def test_the_kernels_also_work_with_only_avx2():
    older = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "tuned or bfloat16 or int8"]
    result = subprocess.run(
        command, env=os.environ | older, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    ("family", "options", "name"),
    [
        ("bloom", {}, "BloomForCausalLM"),
        ("mamba", {}, "MambaForCausalLM"),
        ("gpt_oss", {"num_local_experts": 4}, "GptOss"),
    ],
)
def test_an_architecture_that_cannot_be_packed_is_refused_by_name(family, options, name):
    with pytest.raises(StartError, match=name):
        runner_for(tiny_model(family, **options))
