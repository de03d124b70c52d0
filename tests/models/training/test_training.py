"""Packs, gradients and checkpoints, on small models."""

import random

import pytest
import torch
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy

from castwell.models.loading.checkpoint import Pretrained
from castwell.models.protocol import WorkerSettings
from castwell.models.training import adapted, trainer
from castwell.models.training.adapted import AdaptedModel
from castwell.models.training.checkpoint import Checkpoint
from castwell.models.training.packing import Piece, rows_of
from castwell.models.training.protocol import Note, Progress, Train
from castwell.models.training.samples import Sample
from tests.models.runners.support import MIXED_LAYERS, SOFT_CAP
from tests.models.tiny import STOCK_FAMILIES, tiny_config, tiny_model, tiny_multimodal

pytestmark = [pytest.mark.model, pytest.mark.filterwarnings("ignore::UserWarning")]


def random_pieces(count, shared=20):
    rng = random.Random(0)
    prefix = rng.choices(range(3, 300), k=shared)
    texts = [prefix + rng.choices(range(3, 300), k=rng.randint(8, 30)) for _ in range(count)]
    return [Piece(text, [len(text) - 5, len(text) - 2]) for text in texts]


@pytest.mark.parametrize(
    ("family", "options", "shared", "activations"),
    [
        ("llama", {}, 20, 10**9),
        ("llama", {}, 0, 1),  # each piece goes alone, and its layers are recomputed
        ("gemma2", MIXED_LAYERS | SOFT_CAP, 20, 10**9),
        ("llama4_text", STOCK_FAMILIES["llama4_text"], 20, 10**9),
        ("qwen3_5_text", STOCK_FAMILIES["qwen3_5_text"], 20, 10**9),
        ("nemotron_h", STOCK_FAMILIES["nemotron_h"], 0, 1),
    ],
)
def test_a_pack_has_pefts_gradients(monkeypatch, tmp_path, family, options, shared, activations):
    import peft

    monkeypatch.setattr(adapted, "_CPU_ACTIVATIONS", activations)
    model = AdaptedModel(tiny_model(family, **options))
    for weight in model.weights.values():
        weight.data.normal_(std=0.05)
    model.save(tmp_path)
    pieces = random_pieces(4, shared)
    model.add_gradients(pieces)

    plain = peft.PeftModel.from_pretrained(
        tiny_model(family, **options), tmp_path, is_trainable=True
    )
    for tokens, targets in pieces:
        logits = plain(torch.tensor([tokens])).logits[0, [index - 1 for index in targets]]
        (cross_entropy(logits, torch.tensor(tokens)[targets]) / len(pieces)).backward()
    for name, weight in model.weights.items():
        expected = plain.base_model.model.get_parameter(name).grad
        torch.testing.assert_close(weight.grad, expected, atol=1e-4, rtol=1e-3)
    assert rows_of(pieces) == sum(len(piece.tokens) for piece in pieces) - 3 * shared


def test_a_vision_encoder_gets_no_adapter():
    model = AdaptedModel(tiny_multimodal("mistral3", tiny_config("mistral")))
    model.add_gradients(random_pieces(2))
    assert len(model.weights) == 2 * 7 * 2  # layers, projections and factors
    assert all(weight.grad is not None for weight in model.weights.values())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_killed_job_ends_with_the_same_weights(monkeypatch, tmp_path, dtype):
    samples = [Sample(tokens, targets, [len(tokens) - 1]) for tokens, targets in random_pieces(4)]
    monkeypatch.setattr(
        trainer, "_load", lambda _: Pretrained(tiny_model("llama", dtype), None, None)
    )
    monkeypatch.setattr(trainer, "_samples", lambda *_: (samples, samples))
    monkeypatch.setattr(trainer, "_SECONDS_BETWEEN_SAVES", 0)
    reports = []

    def run(name, report=reports.append):
        job = Train(WorkerSettings(), [], [], 8, tmp_path / f"{name}.checkpoint", tmp_path / name)
        trainer.train(job, report)
        return load_file(tmp_path / name / "adapter_model.safetensors")

    def die_early(report):
        if report.step == 3:
            raise KeyboardInterrupt

    whole = run("whole")
    losses = [report.loss for report in reports if isinstance(report, Progress)]
    assert losses[-1] < losses[0] - 1
    with pytest.raises(KeyboardInterrupt):
        run("killed", die_early)
    torch.testing.assert_close(run("killed"), whole)
    assert Note("Resuming after step 3") in reports


def test_clearly_worse_weights_are_not_kept(tmp_path):
    weights = {"a": torch.zeros(1)}
    checkpoint = Checkpoint(tmp_path / "checkpoint", weights, {})
    for value, mistakes in [(1, 30), (2, 16), (3, 18), (4, 21)]:
        weights["a"].fill_(value)
        checkpoint.keep_if_best(mistakes)
    checkpoint.restore_best()
    assert weights["a"] == 3
