"""Each family on stock modules in a packed batch, against its own forward pass."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from transformers.modeling_outputs import BaseModelOutputWithPooling

from castwell.models.chat.image_spans import ImageSpan, PromptImages
from castwell.models.runners import torch_attention
from castwell.models.runners.portable import PortableRunner
from castwell.models.runners.protocol import PAGE_TOKENS, CacheLayout, CacheSize, Chunk
from tests.models.adapters import IN_LAYERS, assert_mixed_batch_matches_peft
from tests.models.runners.support import MIXED_LAYERS, worst_error
from tests.models.tiny import (
    CONTEXT,
    IMAGE_TOKEN,
    STOCK_FAMILIES,
    stock_logits,
    tiny_config,
    tiny_family,
    tiny_multimodal,
)

pytestmark = pytest.mark.model

M_ROPE = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [8, 12, 12]}
# For each, its text model's family, and options beside that one's usual.
MULTIMODAL = {
    "idefics3": ("llama", {}),
    "mistral3": ("ministral3", {}),
    "llama4": ("llama4_text", {}),
    "qwen2_5_vl": ("qwen2_5_vl_text", {"rope_parameters": M_ROPE, "num_attention_heads": 2}),
    "qwen3_vl": ("qwen3_vl_text", {"rope_parameters": M_ROPE}),
    "qwen3_5": ("qwen3_5_text", {"rope_parameters": M_ROPE, "partial_rotary_factor": 1.0}),
    "gemma3": ("gemma3_text", MIXED_LAYERS),
    # Shared keys would hide what the layers with full attention make of an image.
    "gemma4": ("gemma4_text", {"use_bidirectional_attention": "vision", "num_kv_shared_layers": 0}),
}
IMAGE_PLACES = [(5, 35), (40, 46)]  # the first is longer than a window
PROMPT_LENGTH = 50


@pytest.mark.parametrize("family", STOCK_FAMILIES)
def test_logits_match_the_stock_model(family):
    model = tiny_family(family)
    assert worst_error(model, PortableRunner(model, [], CONTEXT)) < 1e-3


def test_only_layers_with_keys_of_their_own_have_pages():
    model = tiny_family("gemma4_text")
    narrow = PAGE_TOKENS * 2 * 2 * 32 * 4  # keys and values, heads, their size, and bytes
    assert PortableRunner(model, [], 25).layout == CacheLayout(2 * narrow, narrow, window=24)
    assert PortableRunner(model, [], 24).layout == CacheLayout(3 * narrow)


def test_a_long_context_is_attended_to_in_blocks(monkeypatch):
    monkeypatch.setattr(torch_attention, "_MAX_SCORES", 500)
    model = tiny_family("gpt_oss")
    runner = PortableRunner(model, [])
    tokens = list(range(3, 63))
    runner.run([Chunk(tokens, 0, [0], [True] * len(tokens))])
    np.testing.assert_allclose(runner.all_logits, stock_logits(model, tokens), atol=1e-3)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_adapters_reach_recurrent_layers(tmp_path):
    model = tiny_family("qwen3_5_text")
    assert_mixed_batch_matches_peft(model, tmp_path, IN_LAYERS[:1], PortableRunner)


@pytest.mark.filterwarnings("ignore:Casting complex values")  # in Llama 4's vision encoder
@pytest.mark.parametrize("family", MULTIMODAL)
def test_image_rows_match_the_stock_model(family):
    text_family, options = MULTIMODAL[family]
    text_config = tiny_config(text_family, **STOCK_FAMILIES.get(text_family, {}) | options)
    model = tiny_multimodal(family, text_config)
    tokens = list(range(3, PROMPT_LENGTH + 13))
    for start, end in IMAGE_PLACES:
        tokens[start:end] = [IMAGE_TOKEN] * (end - start)
    images = random_images(family)
    expected = stock_logits_with(model, tokens, images)
    neighbour = list(range(70, 79))
    neighbours_logits = stock_logits(model, neighbour)[-1]

    runner = PortableRunner(model, [], CONTEXT)
    runner.allocate(CacheSize.of_each(2))
    for start, end in pairwise([0, images.chunk_end(20), 48, 55, len(tokens)]):
        own = Chunk(tokens[start:end], start, [1], [True], state=1, images=images)
        runner.run([Chunk(neighbour, 0, [0], [True]), own._replace(replayed=min(start, 1))])
        np.testing.assert_allclose(runner.logits(0, None), neighbours_logits, atol=1e-3)
        np.testing.assert_allclose(runner.logits(1, None), expected[end - 1], atol=1e-3)


def random_images(family):
    depths = 3 if family == "qwen3_vl" else 1
    spans = [
        ImageSpan(start, end, b"", torch.randn(depths, end - start, 128))
        for start, end in IMAGE_PLACES
    ]
    positions = None
    if family.startswith("qwen"):
        positions = np.random.default_rng(0).integers(30, size=(3, PROMPT_LENGTH))
    return PromptImages(spans, family.startswith("gemma"), positions)


@torch.inference_mode()
def stock_logits_with(model, tokens, images):
    """The embeddings go in as its vision encoder's results."""
    family = model.config.model_type
    first, *deeper = torch.cat([span.embeddings for span in images.spans], dim=1)
    encoded = BaseModelOutputWithPooling(last_hidden_state=first, pooler_output=first[None])
    encoded.deepstack_features = [[features] for features in deeper]
    if family not in ("idefics3", "gemma3", "llama4"):
        encoded.pooler_output = [first]
    ids = torch.tensor([tokens])
    options = {"mm_encoder_outputs": {"image": encoded}, "attention_mask": torch.ones_like(ids)}
    if images.rope_positions is not None:
        options["position_ids"] = torch.tensor(images.rope_positions_of(0, len(tokens)))[:, None]
    if images.are_bidirectional:
        name = "token_type_ids" if family == "gemma3" else "mm_token_type_ids"
        options[name] = (ids == IMAGE_TOKEN).long()
    return model(ids, use_cache=False, **options).logits[0].numpy()
