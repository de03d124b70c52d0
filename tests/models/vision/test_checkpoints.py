"""Multimodal checkpoints: their text models and their adapters."""

import numpy as np
import pytest
from transformers import Qwen3_5ForCausalLM

from castwell.models.errors import StartError
from castwell.models.loading import loader
from castwell.models.loading.adapters import merge, read_served_adapter
from tests.models.adapters import save_adapter
from tests.models.loading.test_checkpoints import assert_same_greedy_text, save
from tests.models.tiny import stock_logits
from tests.models.vision.tiny import FAMILIES, tiny_vision_model

pytestmark = [pytest.mark.model, pytest.mark.filterwarnings("ignore::UserWarning")]


def model_of(family):
    return tiny_vision_model(family, FAMILIES[family][0])


def test_a_family_whose_images_are_not_taken_serves_its_text_model(tmp_path):
    options = FAMILIES["idefics3"][0]
    text = options["text_config"] | {"model_type": "mistral", "vocab_size": 300}
    model = tiny_vision_model("mistral3", options | {"text_config": text})
    loaded = loader.load(save(tmp_path, model))
    assert not loaded.ready.takes_images
    assert_same_greedy_text(model, loaded.runner)


def test_an_adapter_that_changes_the_vision_encoder_is_refused(tmp_path):
    model = model_of("idefics3")
    save_adapter(model, tmp_path, target_modules=["q_proj"])
    with pytest.raises(StartError, match="changes the vision"):
        read_served_adapter(tmp_path, model)


def test_an_adapter_of_the_text_model_alone_fits(tmp_path):
    model = model_of("qwen3_5")
    model.save_pretrained(tmp_path)
    text_model = Qwen3_5ForCausalLM.from_pretrained(tmp_path)
    adapted = save_adapter(text_model, tmp_path / "lora", target_modules=["q_proj", "up_proj"])
    merge(read_served_adapter(tmp_path / "lora", model))
    tokens = [5, 6, 7]
    np.testing.assert_allclose(
        stock_logits(model, tokens), stock_logits(adapted, tokens), atol=1e-3
    )
