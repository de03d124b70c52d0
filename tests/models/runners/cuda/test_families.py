"""Each family on the CUDA runner, against its stock model.

The interpreter is slow. So the models are very small, and it takes only families that between them
reach every kernel, unless ALL_FAMILIES is set.
"""

import os

import numpy as np
import pytest
import torch

from castwell.models.chat.image_spans import ImageSpan, PromptImages
from castwell.models.loading.checkpoint import quantize
from castwell.models.runners.cuda import runner as cuda_runner
from castwell.models.runners.cuda.fused_decoder import FusedDecoder
from castwell.models.runners.cuda.runner import CudaRunner
from castwell.models.runners.portable import PortableRunner
from castwell.models.runners.protocol import CacheSize, Chunk, Copy, Store
from tests.models.runners import support
from tests.models.tiny import CONTEXT, STOCK_FAMILIES, stock_logits, tiny_model
from tests.models.vision import tiny as vision

# Rows of padding hold whatever the memory did.
pytestmark = [pytest.mark.model, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

SMALL = {"hidden_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1}
WINDOW = {"sliding_window": 4}
DELTA_NET = {
    **support.layers("linear_attention", "full_attention"),
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 12,
    "linear_value_head_dim": 24,
}
MAMBA = {"head_dim": 16, "mamba_n_heads": 4}
FUSED = {
    "qwen3_5_text": support.QWEN3_5 | DELTA_NET,
    "lfm2": support.LFM2,
    "lfm3": support.LFM3 | WINDOW,
    "gemma3_text": support.MIXED_LAYERS | WINDOW,
    "gemma4_text": support.GEMMA4 | WINDOW,
    "gemma4_text large": support.LARGE_GEMMA4 | WINDOW,
}
CHANGES_FOR_STOCK = {
    "qwen3_5_moe_text": DELTA_NET,
    "qwen3_next": DELTA_NET,
    "lfm2": {},
    "lfm2_moe": {},
    "granitemoehybrid": MAMBA,
    "falcon_h1": MAMBA | {"mamba_d_ssm": 64},
    "bamba": MAMBA,
    "nemotron_h": {},
    "olmo_hybrid": DELTA_NET,
    "gpt_oss": WINDOW,
    "gemma4_text": {
        **WINDOW,
        "enable_moe_block": True,
        "num_experts": 4,
        "top_k_experts": 2,
        "moe_intermediate_size": 16,
    },
    "llama4_text": {"attention_chunk_size": 4, "floor_scale": 4},
    "ministral3": {},
    "qwen2_moe": WINDOW,
    "phimoe": WINDOW,
    "deepseek_v3": {"num_key_value_heads": 2},
}
TEXT = list(range(100, 110))
OTHER_TEXT = [7, 8]


def cases(names, usual):
    is_all = torch.cuda.is_available() or "ALL_FAMILIES" in os.environ
    return list(names) if is_all else usual


def assert_matches_stock(model, runner, tolerance=2e-3):
    """A prompt goes eagerly. A draft that is partly rejected, and then one row, go in buckets."""
    expected = stock_logits(model, TEXT)
    runner.allocate(CacheSize.of_each(3))

    def check(chunks, wanted):
        runner.run(chunks)
        found = [runner.logits(output, None) for output in range(len(wanted))]
        np.testing.assert_allclose(found, wanted, atol=tolerance)

    other = Chunk(OTHER_TEXT, 0, [0], [True])
    prompt = Chunk(TEXT[:5], 0, [1], [True], window_pages=[2], state=1)
    check([other, prompt], [stock_logits(model, OTHER_TEXT)[-1], expected[4]])
    draft = prompt._replace(tokens=[*TEXT[5:7], 9], position=5, needs_all_logits=[True] * 3)
    check([draft._replace(replayed=1)], expected[5:7])
    for store, source in (Store.PAGES, 1), (Store.WINDOW_PAGES, 2), (Store.STATES, 1):
        runner.copy(Copy(store, source, 0))
    check([Chunk(TEXT[7:8], 7, [0], [True], replayed=2)], expected[7:8])


@pytest.fixture(autouse=True)
def few_buckets(monkeypatch):
    monkeypatch.setattr(cuda_runner, "BUCKETS", (1, 4))


@pytest.mark.parametrize("name", cases(FUSED, ["qwen3_5_text", "lfm3", "gemma4_text"]))
def test_fused_layers(device, name):
    model = tiny_model(name.split()[0], **FUSED[name] | SMALL).to(device)
    runner = CudaRunner(model, CONTEXT, [])
    assert isinstance(runner._decoder, FusedDecoder)
    assert_matches_stock(model, runner)
    assert runner.name == "tuned"


@pytest.mark.parametrize("family", cases(CHANGES_FOR_STOCK, ["gpt_oss", "granitemoehybrid"]))
def test_stock_modules(device, family):
    options = STOCK_FAMILIES[family] | SMALL | CHANGES_FOR_STOCK[family]
    model = tiny_model(family, **options).to(device)
    runner = CudaRunner(model, CONTEXT, [])
    assert not isinstance(runner._decoder, FusedDecoder)
    assert_matches_stock(model, runner)
    assert runner.name == "tuned"


def test_int8_gets_fused_layers_and_graphs(device):
    """The projection's width is no multiple of 8, and it has biases."""
    options = SMALL | {"num_hidden_layers": 1, "head_dim": 10, "num_attention_heads": 4}
    model = tiny_model("qwen2", **options).to(device)
    quantize(model)
    runner = CudaRunner(model, CONTEXT, [])
    assert isinstance(runner._decoder, FusedDecoder)
    assert_matches_stock(tiny_model("qwen2", **options).to(device), runner, tolerance=0.05)
    assert runner.name == "tuned"


IMAGE_CASES = [(family, fuses) for family in vision.FAMILIES for fuses in (True, False)]


@pytest.mark.parametrize(
    ("family", "fuses"), cases(IMAGE_CASES, [("qwen3_vl", True), ("gemma4", False)])
)
def test_images_as_on_the_portable_path(device, monkeypatch, family, fuses):
    """The image's pass is eager. The next row goes in a bucket, from M-RoPE's last position."""
    if not fuses:
        monkeypatch.setattr(cuda_runner, "describe", lambda _: None)
    model = vision.tiny_vision_model(family, vision.FAMILIES[family][0]).to(device)
    depths = 2 if family == "qwen3_vl" else 1
    embeddings = torch.randn(depths, 3, model.config.get_text_config().hidden_size)
    positions = None
    if "qwen" in family:
        positions = np.array([[0, 1, 1, 1], [0, 1, 1, 2], [0, 1, 2, 1]])
    images = PromptImages([ImageSpan(1, 4, b"", embeddings)], "gemma" in family, positions)
    prompt = Chunk([5] + [model.config.image_token_id] * 3, 0, [0], [True] * 3, images=images)
    found = []
    for runner in PortableRunner(model, [], CONTEXT), CudaRunner(model, CONTEXT, []):
        runner.allocate(CacheSize.of_each(1))
        runner.run([prompt])
        logits = runner.all_logits
        runner.run([Chunk([6], 4, [0], [True], replayed=3, images=images)])
        found.append(torch.cat([logits, runner.all_logits]))
    assert isinstance(runner._decoder, FusedDecoder) == fuses
    torch.testing.assert_close(found[1], found[0], atol=2e-3, rtol=0)
