"""The CUDA runner's forward pass, its graphs and its kernels."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from castwell.models.loading import selection
from castwell.models.runners.cuda import runner as cuda_runner
from castwell.models.runners.cuda import spans
from castwell.models.runners.cuda.runner import CudaRunner
from castwell.models.runners.portable import PortableRunner
from castwell.models.runners.protocol import CacheSize, Chunk, Copy, Store
from castwell.models.runners.recurrence import Kind
from castwell.models.runners.stock import StockModel
from tests.models.adapters import AT_THE_ENDS, IN_LAYERS, assert_mixed_batch_matches_peft
from tests.models.runners.support import (
    FAMILIES,
    GEMMA4,
    LFM3,
    LLAMA3_ROPE,
    MIXED_LAYERS,
    QWEN3_5,
    SOFT_CAP,
    runner_for,
    worst_error,
)
from tests.models.tiny import CONTEXT, STOCK_FAMILIES, stock_logits, tiny_family, tiny_model

pytestmark = pytest.mark.model

ODD_SIZES = {"hidden_size": 96, "num_attention_heads": 3, "num_key_value_heads": 1, "head_dim": 32}
PORTABLE_FAMILIES = [(family, options) for family, name, options in FAMILIES if name == "portable"]
STOCK_CASES = PORTABLE_FAMILIES + [
    (family, STOCK_FAMILIES[family])
    for family in (
        "qwen3_5_moe_text",
        "qwen3_next",
        "lfm2_moe",
        "granitemoehybrid",
        "gpt_oss",
        "gemma4_text",
        "llama4_text",
        "ministral3",
        "deepseek_v3",
    )
]


# Rows of padding hold whatever the memory did.
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {**LLAMA3_ROPE, "num_attention_heads": 2}),
        ("qwen2", ODD_SIZES),
        ("qwen3", {}),
        ("gemma2", {**MIXED_LAYERS, **SOFT_CAP, "head_dim": 24}),
        ("gpt2", {}),
    ],
)
def test_logits_match_the_stock_model(device, monkeypatch, family, options):
    """The first pass is eager. Then come padded buckets, in which the long context is split."""
    monkeypatch.setattr(spans, "_MIN_SPLIT_TOKENS", 70)
    monkeypatch.setattr(cuda_runner, "BUCKETS", (1, 4, 8))
    model = tiny_model(family, **options).to(device)
    runner = CudaRunner(model, CONTEXT, [])
    runner.allocate(CacheSize.of_each(5))
    texts = {"long": list(range(100, 175)), "short": list(range(3, 12))}
    expected = {name: stock_logits(model, text) for name, text in texts.items()}
    pages = {"long": [3, 0], "short": [1]}

    def check_pass(*parts):
        chunks = [
            Chunk(texts[name][start:end], start, pages[name], [True]) for name, start, end in parts
        ]
        runner.run(chunks)
        for output, (name, _, end) in enumerate(parts):
            found = runner.logits(output, None)
            np.testing.assert_allclose(found, expected[name][end - 1], atol=2e-3)

    check_pass(("long", 0, 69), ("short", 0, 3))
    runner.copy(Copy(Store.PAGES, 0, 4))
    runner.copy(Copy(Store.WINDOW_PAGES, 0, 4))
    pages["long"] = [3, 4]
    check_pass(("short", 3, 6), ("long", 69, 72))
    check_pass(("long", 72, 74), ("short", 6, 7))
    check_pass(("long", 74, 75))


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")
@pytest.mark.parametrize("configs", [IN_LAYERS[1:], AT_THE_ENDS], ids=["fused", "stock"])
def test_a_batch_of_several_adapters_matches_peft(device, monkeypatch, tmp_path, configs):
    monkeypatch.setattr(cuda_runner, "BUCKETS", (8,))
    model = tiny_model("llama", num_attention_heads=2, num_key_value_heads=1).to(device)
    assert_mixed_batch_matches_peft(
        model, tmp_path, configs, lambda model, adapters: CudaRunner(model, CONTEXT, adapters)
    )


@pytest.mark.parametrize(("family", "options"), STOCK_CASES)
def test_stock_modules_read_no_result_on_the_host(family, options):
    """If they did, no graph could capture them. GPT-2 does only if it has a padding token."""
    operations = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, _, arguments=(), options=None):
            operations.add(operation)
            return operation(*arguments, **options or {})

    def attend(_, queries, keys, values):
        return queries.new_zeros((*queries.shape[:2], values.shape[2]))

    def recur(recurrence, inputs):
        return inputs[2 if recurrence.kind is Kind.DELTA_RULE else 0].contiguous()

    stock = StockModel(tiny_model(family, **options, pad_token_id=None))
    rows = torch.arange(4)
    with torch.no_grad(), Watch():
        stock.logits(rows, rows, None, attend, recur)
    assert operations
    waiting_tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    waiting = {operation for operation in operations if waiting_tags & set(operation.tags)}
    assert waiting <= {torch.ops.aten.index.Tensor}


def test_a_model_without_graphs_is_not_called_tuned(device, monkeypatch):
    """GPT-2 looks for its padding token on the host. The interpreter would not notice."""
    model = tiny_model("gpt2", num_hidden_layers=1).to(device)
    if device.type == "cpu":
        monkeypatch.setattr(CudaRunner, "_capture_graphs", lambda _: None)
        monkeypatch.setattr(selection, "_tuned_runner", lambda *_: CudaRunner(model, 4, []))
    runner, reason = selection.choose_runner(model, 4, 1, [3, 4, 5], [])
    assert runner.name == "eager"
    assert "no CUDA graphs" in reason


def test_every_kernel_compiles_for_real_cards_and_no_row_count_compiles_one_again():
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.models.runners.cuda.ahead_of_time"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    sources = [path.read_text() for path in Path(cuda_runner.__file__).parent.glob("*.py")]
    kernels = sorted(re.findall(r"@triton.jit\ndef ([a-z]\w+)", "".join(sources)))
    assert "attend" in kernels
    compiled = [line.split() for line in result.stdout.splitlines()]
    assert compiled == [[capability, *kernels] for capability in ("80", "89", "90")]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")
@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("qwen3", {}),
        ("gemma3_text", MIXED_LAYERS),
        ("gemma4_text", GEMMA4 | {"head_dim": 256, "global_head_dim": 512}),
        ("qwen3_5_text", QWEN3_5),
        ("lfm3", LFM3),
    ],
)
def test_graphs_in_bfloat16_across_preemption(device, family, options):
    runner = runner_for(tiny_model(family, torch.bfloat16, **options).to(device))
    assert runner.name == "tuned"
    assert len(runner._graphs) == len(cuda_runner.BUCKETS)
    error = worst_error(tiny_model(family, torch.bfloat16, **options).float(), runner)
    portable = PortableRunner(tiny_model(family, torch.bfloat16, **options).to(device), [])
    # With random weights, the newer families magnify any rounding.
    bound = 0.15
    if family not in ("qwen3", "gemma3_text"):
        reference = tiny_model(family, torch.bfloat16, **options).float()
        bound = max(bound, 2 * worst_error(reference, portable))
    assert error < bound


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")
@pytest.mark.parametrize(
    "family", ["qwen3_5_text", "qwen3_5_moe_text", "granitemoehybrid", "gpt_oss", "gemma4_text"]
)
def test_graphs_in_float32_across_preemption(device, monkeypatch, family):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setattr(cuda_runner, "BUCKETS", (1, 4, 16))
    runner = CudaRunner(tiny_family(family).to(device), CONTEXT, [])
    assert worst_error(tiny_family(family), runner) < 2e-3
    assert len(runner._graphs) == len(cuda_runner.BUCKETS)


def test_the_benchmark_runs():
    command = [sys.executable, "-m", "benchmarks.gpu", "--tiny"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "times as fast as `generate`" in result.stdout, result.stderr
