"""PEFT folders: their logits against peft's, and those that are refused."""

import json

import numpy as np
import pytest
import torch

from castwell.models.adapter_folder import check_base_model
from castwell.models.errors import StartError
from castwell.models.loading.adapters import merge, read_adapter
from castwell.models.runners.cpu.features import HAS_BFLOAT16
from tests.models.adapters import (
    AT_THE_ENDS,
    IN_LAYERS,
    assert_mixed_batch_matches_peft,
    save_adapter,
)
from tests.models.runners.support import runner_for
from tests.models.tiny import stock_logits, tiny_model

pytestmark = [pytest.mark.model, pytest.mark.filterwarnings("ignore::UserWarning")]

GPT2 = [{"target_modules": ["c_attn", "c_fc"], "fan_in_fan_out": True}]


@pytest.mark.parametrize(
    ("family", "configs", "runner_name"),
    [
        ("llama", IN_LAYERS, "tuned"),
        ("qwen2", IN_LAYERS, "tuned"),
        ("llama", IN_LAYERS + AT_THE_ENDS, "portable"),
        ("gemma3_text", IN_LAYERS + AT_THE_ENDS, "portable"),
        ("gpt2", GPT2, "portable"),
    ],
)
def test_a_mixed_batch_matches_peft(tmp_path, family, configs, runner_name):
    runner = assert_mixed_batch_matches_peft(tiny_model(family), tmp_path, configs, runner_for)
    assert runner.name == runner_name


def test_a_mixed_batch_in_bfloat16_is_within_its_rounding(tmp_path):
    model = tiny_model("llama", torch.bfloat16)
    runner = assert_mixed_batch_matches_peft(model, tmp_path, IN_LAYERS, runner_for, tolerance=0.2)
    assert runner.name == ("tuned" if HAS_BFLOAT16 else "portable")


@pytest.mark.parametrize(
    ("family", "options"),
    [("llama", IN_LAYERS[2]), ("gpt2", GPT2[0]), *(("gemma3_text", each) for each in AT_THE_ENDS)],
)
def test_a_merged_adapter_matches_peft(tmp_path, family, options):
    model = tiny_model(family)
    expected = stock_logits(save_adapter(model, tmp_path, **options), [5, 6, 7])
    merge(read_adapter(tmp_path, model))
    np.testing.assert_allclose(stock_logits(model, [5, 6, 7]), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"use_dora": True}, "`use_dora` is True"),
        ({"modules_to_save": ["norm"]}, "modules_to_save"),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"bias": "all"}, "not a plain LoRA"),
    ],
)
def test_a_variant_of_lora_is_refused(tmp_path, options, cause):
    model = tiny_model("qwen2")
    save_adapter(model, tmp_path, target_modules=["q_proj"], **options)
    with pytest.raises(StartError, match=cause):
        read_adapter(tmp_path, model)


def test_an_adapter_of_another_shape_or_in_a_pickle_is_refused(tmp_path):
    save_adapter(tiny_model("llama"), tmp_path, target_modules=["q_proj"])
    with pytest.raises(StartError, match=r"another model, as the size of .*q_proj differs"):
        read_adapter(tmp_path, tiny_model("llama", hidden_size=64))
    with pytest.raises(StartError, match=r"another model, as this one has no model\.layers\.1"):
        read_adapter(tmp_path, tiny_model("llama", num_hidden_layers=1))
    (tmp_path / "adapter_model.safetensors").rename(tmp_path / "adapter_model.bin")
    with pytest.raises(StartError, match=r"has no adapter_model\.safetensors"):
        read_adapter(tmp_path, tiny_model("llama"))


def test_an_adapter_is_for_a_model_of_its_name(tmp_path):
    config = {"peft_type": "LORA", "base_model_name_or_path": "Owner/Small-Instruct"}
    (tmp_path / "adapter_config.json").write_text(json.dumps(config))
    (tmp_path / "adapter_model.safetensors").touch()
    cached = "/hub/models--Owner--Small-Instruct/snapshots/0a1b"
    for same in ("mirror/small-instruct", "/models/Small-Instruct/", cached):
        check_base_model(tmp_path, [same])
    with pytest.raises(StartError, match="is for Owner/Small-Instruct, and not for Owner/Small;"):
        check_base_model(tmp_path, ["Owner/Small"])
