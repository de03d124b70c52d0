"""Kinds of tokenizer and of checkpoint."""

import json
import re

import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from castwell.grammars.constraint import Constraint
from castwell.grammars.decoding.guide import Guide
from castwell.grammars.vocabulary import Vocabulary
from castwell.models.chat.prompt import ChatPrompt
from castwell.models.errors import StartError
from castwell.models.loading import loader
from castwell.models.protocol import Sampling, WorkerSettings
from castwell.models.runners.cpu.runner import CpuRunner
from castwell.models.sampling.drafter import Drafter
from tests.models.runners.support import MIXED_LAYERS
from tests.models.synthetic import (
    byte_level_tokenizer,
    compiler_for,
    sentencepiece_tokenizer,
    step_loop_with,
    texts_from,
)
from tests.models.tiny import tiny_model
from tests.support import ENGINES

pytestmark = pytest.mark.model

OWN_CODE = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}


def save(folder, model, tokenizer=None):
    model.save_pretrained(folder)
    tokenizer = tokenizer or byte_level_tokenizer(290)
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>").save_pretrained(folder)
    return WorkerSettings(str(folder), device="cpu", dtype="float32", kv_cache_mb=4)


def assert_same_greedy_text(model, runner):
    """Every token is a word of its own, and none ends the text."""
    vocabulary = Vocabulary(byte_level_tokenizer(300).to_str(), 300, [])
    vocabulary.tokens = [b"<%d>" % token for token in range(300)]
    prompt = list(range(10, 50))
    options = {"max_new_tokens": 40, "do_sample": False, "eos_token_id": None, "pad_token_id": 0}
    expected = model.generate(torch.tensor([prompt]), **options)[0, len(prompt) :]
    requests = [(prompt, None, Sampling(temperature=0), 40)]
    step_loop = step_loop_with(runner, 4, vocabulary, requests, Drafter(vocabulary, 10))
    assert texts_from(step_loop) == ["".join(f"<{token}>" for token in expected)]


def test_a_multimodal_checkpoint_serves_its_text_model(tmp_path):
    vision = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    text = tiny_model("gemma3_text", **MIXED_LAYERS).config.to_dict()
    config = AutoConfig.for_model("gemma3", text_config=text, vision_config=vision)
    model = AutoModelForCausalLM.from_config(config)
    assert_same_greedy_text(model.eval(), loader.load(save(tmp_path, model)).runner)


def test_an_fp8_checkpoint_loads_through_transformers(tmp_path):
    model = tiny_model("qwen3", intermediate_size=128)
    settings = save(tmp_path, model)
    weights = model.state_dict()
    scale = 2.0**-9
    for name in [name for name in weights if name.endswith("_proj.weight")]:
        stored = (weights[name] / scale).to(torch.float8_e4m3fn)
        weights[name].copy_(stored.float() * scale)  # the model that gives the expected text
        weights[name] = stored
        weights[f"{name}_scale_inv"] = torch.full([size // 128 for size in stored.shape], scale)
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    model.config.quantization_config = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    model.config.save_pretrained(tmp_path)
    assert_same_greedy_text(model, loader.load(settings).runner)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "make_tokenizer", [sentencepiece_tokenizer, lambda: byte_level_tokenizer(280)]
)
def test_tokenizers_with_spare_rows_two_end_tokens_and_no_template(
    tmp_path, make_tokenizer, engine
):
    model = tiny_model("llama", eos_token_id=[1, 2])
    loaded = loader.load(save(tmp_path, model, make_tokenizer()))
    vocabulary = loaded.vocabulary
    assert vocabulary.end_tokens == (1, 2)
    assert vocabulary.tokens[299] == b""
    prompt = loaded.renderer.tokens(ChatPrompt([{"role": "user", "content": "ab"}]))
    patterns = ["(a|é| b|눈){2,6}", " [ab] "]
    compile_on = compiler_for(vocabulary)
    compiled = [compile_on(Constraint("regex", pattern), engine) for pattern in patterns]
    requests = [(prompt, each, Sampling(seed=seed), 20) for seed in range(4) for each in compiled]
    step_loop = step_loop_with(loaded.runner, loaded.ready.cache_pages, vocabulary, requests)
    texts = texts_from(step_loop)
    assert all(map(re.fullmatch, patterns * 4, texts, strict=True))


def test_the_space_before_a_sentencepiece_answer_is_not_part_of_it():
    tokenizer = sentencepiece_tokenizer()
    vocabulary = Vocabulary(tokenizer.to_str(), 300, [2])
    guide = Guide(compiler_for(vocabulary)(Constraint("regex", "a a")), vocabulary, 9)
    word = tokenizer.token_to_id("▁a")
    assert guide.offer(word)
    assert guide.masks.compute_mask()[word]
    assert guide.offer(word)
    assert guide.output.text == b"a a"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"quantization_config": {"quant_method": "awq", "bits": 4}}, "quantised with awq"),
        ({"quantization_config": {"quant_method": "gptq", "bits": 4}}, "quantised with gptq"),
        ({"intermediate_size": 1 << 33}, r"its weights take [\d.]+ GB"),
        (OWN_CODE, "only with --trust-remote-code"),
        ({"model_type": "jamba"}, "its kind of linear_attention layers"),
    ],
)
def test_what_cannot_be_served_is_refused_in_one_sentence(tmp_path, changes, words):
    settings = save(tmp_path, tiny_model("llama"))
    (tmp_path / "own.py").write_text("raise SystemExit('this must not run')")
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    with pytest.raises(StartError, match=words) as refusal:
        loader.load(settings)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("fault", "words"), [(lambda logits: -logits, "disagree"), (lambda _: 1 / 0, "ZeroDivision")]
)
def test_faulty_kernels_give_way_to_the_portable_path(tmp_path, monkeypatch, fault, words):
    sound = CpuRunner.logits
    monkeypatch.setattr(CpuRunner, "logits", lambda *arguments: fault(sound(*arguments)))
    ready = loader.load(save(tmp_path, tiny_model("llama"))).ready
    assert ready.runner == "portable"
    assert words in ready.fallback_reason
