"""A model with a fresh LoRA adapter on its decoder's linear layers, which runs packs of samples."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import cross_entropy
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.pytorch_utils import Conv1D

from castwell.models.runners.stock import IMPLEMENTATION, StockModel
from castwell.models.training.packing import Piece, in_packs, logits_and_targets, rows_of

_RANK = 16
_ALPHA = 32
_FUSED_OUT_PROJ = ("falcon_h1", "nemotron_h")  # peft refuses to adapt it
# Activations are kept for the backward pass up to so many values: rows x width x layers. Each
# stands for about 100 bytes. A row that is longer has its layers computed again instead.
_CPU_ACTIVATIONS = 14_000_000
_BYTES_PER_ACTIVATION = 200  # with room to spare


class AdaptedModel:
    def __init__(self, model: Any) -> None:
        logging.getLogger("torch.utils._pytree").setLevel(logging.ERROR)  # about peft's imports
        import peft

        torch.manual_seed(0)
        config = peft.LoraConfig(
            task_type="CAUSAL_LM", r=_RANK, lora_alpha=_ALPHA, target_modules=_targets(model)
        )
        self._model = StockModel(model)
        self._peft_model = peft.get_peft_model(model, config)
        self.weights = {name: each for name, each in model.named_parameters() if each.requires_grad}
        for module in model.modules():
            if isinstance(module, peft.tuners.lora.Linear):
                module.forward = partial(_forward, module)
        # It stays, as recomputing a layer happens in the backward pass.
        model.config.get_text_config()._attn_implementation = IMPLEMENTATION
        if model.supports_gradient_checkpointing:
            model.activation_checkpointing_enable()
            model.disable_input_require_grads()
        self._checkpointed = [
            each for each in model.modules() if isinstance(each, GradientCheckpointingLayer)
        ]

        sizes = model.config.get_text_config()
        self.width: int = sizes.hidden_size
        activations = _CPU_ACTIVATIONS
        if model.device.type == "cuda":
            activations = torch.cuda.mem_get_info(model.device)[0] // _BYTES_PER_ACTIVATION
        self._max_rows = activations // (self.width * sizes.num_hidden_layers)

    def add_gradients(self, pieces: list[Piece]) -> float:
        """Return the mean loss of a piece."""
        target_count = sum(len(piece.targets) for piece in pieces)
        mean_loss = 0.0
        for pack in in_packs(pieces, self._max_rows):
            for layer in self._checkpointed:
                layer.training = rows_of(pack) > self._max_rows  # only then is it recomputed
            logits, targets = logits_and_targets(self._model, pack)
            loss = cross_entropy(logits, targets, reduction="sum") / target_count
            loss.backward()  # type: ignore[no-untyped-call]
            mean_loss += loss.item()
        return mean_loss * target_count / len(pieces)

    @torch.no_grad()
    def count_mistakes(self, pieces: list[Piece]) -> int:
        """Count the targets that are not the likeliest token."""
        mistakes = 0
        for pack in in_packs(pieces, self._max_rows):
            logits, targets = logits_and_targets(self._model, pack)
            mistakes += int((logits.argmax(dim=1) != targets).sum())
        return mistakes

    def save(self, folder: Path) -> None:
        self._peft_model.save_pretrained(folder, save_embedding_layers=False)


def _targets(model: Any) -> list[str]:
    """peft's "all-linear" would also take a vision encoder's layers, and some that it cannot."""
    candidates = set(model.get_decoder().modules()) - {model.get_output_embeddings()}
    names = []
    for name, module in model.named_modules():
        is_linear = isinstance(module, torch.nn.Linear | Conv1D)
        is_router = "Router" in type(module).__name__  # it gives more than a product
        is_refused = name.endswith(".out_proj") and model.config.model_type in _FUSED_OUT_PROJ
        if module in candidates and is_linear and not (is_router or is_refused):
            names.append(name)
    return names


def _forward(layer: Any, source: torch.Tensor) -> torch.Tensor:
    """As peft's, but the term is scaled and added within its product."""
    rows = source.flatten(0, -2)
    a = layer.lora_A.default.weight.to(rows.dtype)
    b = layer.lora_B.default.weight.to(rows.dtype)
    out: torch.Tensor = layer.base_layer(rows).addmm_(rows @ a.T, b.T, alpha=_ALPHA / _RANK)
    return out.view(*source.shape[:-1], -1)
