"""What a config alone decides: whether a model is served, and how long its context may be."""

import pytest
from transformers import AutoConfig

from castwell.models.errors import StartError
from castwell.models.loading.support import refuse_unless_supported
from castwell.models.loading.tokens import context_length
from tests.models.tiny import CONTEXT, STOCK_FAMILIES, tiny_config

pytestmark = pytest.mark.model

YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0}


@pytest.mark.parametrize(
    ("family", "options", "cause"),
    [
        ("bloom", {}, "attention interface"),
        ("rwkv", {}, "attention interface"),
        ("mamba", {}, "linear_attention layers"),
        ("jamba", {}, "linear_attention layers"),
        ("deepseek_v32", {}, "indexed_attention layers"),
        ("stablelm", {"head_dim": 32}, "its kind of attention"),
        ("diffllama", {}, "more than once"),
        ("bert", {}, "attend to later ones"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "attend to later ones"),
        ("t5", {}, "not a decoder-only model"),
        ("vit", {}, "not a model that writes text"),
    ],
)
def test_an_unsupported_model_is_refused_by_name_and_cause(family, options, cause):
    config = tiny_config(family, architectures=["ItsName"], **options)
    with pytest.raises(StartError, match=f"^ItsName is not supported: .*{cause}"):
        refuse_unless_supported(config)


def test_the_families_that_run_are_not_refused():
    for family, options in STOCK_FAMILIES.items():
        assert refuse_unless_supported(tiny_config(family, **options)) is None


@pytest.mark.parametrize(
    ("rope", "longest"),
    [
        ({"rope_type": "default", "rope_theta": 1e4}, CONTEXT),
        (YARN, 4 * CONTEXT),
        (YARN | {"original_max_position_embeddings": 256}, 1024),
        (YARN | {"original_max_position_embeddings": 64}, CONTEXT),
        (YARN | {"factor": None}, CONTEXT),
        ({"rope_type": "dynamic", "rope_theta": 1e4, "factor": 4.0}, CONTEXT),
    ],
)
def test_yarn_extends_the_context(rope, longest):
    by_layer_type = {"sliding_attention": {"rope_theta": 1e4}, "full_attention": dict(rope)}
    text = tiny_config("gemma3_text", num_hidden_layers=6, rope_parameters=by_layer_type)
    multimodal = AutoConfig.for_model("gemma3", text_config=text)
    for config in (tiny_config("qwen3", rope_parameters=dict(rope)), multimodal):
        assert context_length(config, None) == longest
        assert context_length(config, longest) == longest
        with pytest.raises(StartError, match=f"at most {longest} tokens"):
            context_length(config, longest + 1)
