"""A model's vision encoder, apart from its language model."""

import copy
import itertools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers.modeling_layers import GradientCheckpointingLayer

from castwell.models.vision.cpu_tuning import tune_for_cpu
from castwell.models.vision.families import Family, Piece, sees_images_bidirectionally
from castwell.models.vision.turns import Turns


class VisionTower:
    """It encodes one piece at a time."""

    def __init__(self, model: Any, family: Family) -> None:
        self.device: torch.device = model.device
        self.image_token: int = model.config.image_token_id
        self.is_bidirectional = sees_images_bidirectionally(model.config)
        self._dtype = model.dtype
        self._stock = _with_only(model.base_model, family.modules)
        is_float32_on_cpu = self.device.type == "cpu" and self._dtype == torch.float32
        if is_float32_on_cpu and torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
            tune_for_cpu(self._stock)
        # On the step loop's stream, each pass would wait for a whole image.
        self._stream = torch.Stream(self.device) if self.device.type == "cuda" else None
        self._turns = Turns()
        # On a card the step loop takes no turns, so the encoder never waits.
        self.turns = self._turns if self.device.type == "cpu" else None
        self._check: Callable[[], None] = lambda: None
        for module in self._stock.modules():
            if isinstance(module, GradientCheckpointingLayer):
                module.register_forward_pre_hook(lambda *_: self._before_a_layer())

    @torch.inference_mode()
    def encode(self, piece: Piece, check: Callable[[], None] = lambda: None) -> torch.Tensor:
        """Return [depth, token, feature] on the CPU. `check` may raise, to stop at a layer."""
        self._check = check
        with self._turns.for_encoding(), self._stream or nullcontext():
            return self._embed(piece).to("cpu", self._dtype)

    def _before_a_layer(self) -> None:
        self._check()
        self._turns.let_a_step_run()

    def _embed(self, piece: Piece) -> torch.Tensor:
        inputs = {name: tensor.to(self.device) for name, tensor in piece.items()}
        output = self._stock.get_image_features(**inputs, return_dict=True)
        depths = [output.pooler_output, *output.get("deepstack_features", ())]
        return torch.stack([images[0] for images in depths])

    def rope_positions(self, tokens: list[int], grids: list[torch.Tensor]) -> NDArray[np.int64]:
        """Return M-RoPE's [3, token]."""
        batch = torch.tensor([tokens])
        is_image = (batch == self.image_token).int()
        positions, _ = self._stock.get_rope_index(batch, is_image, torch.cat(grids))
        return np.asarray(positions[:, 0])


def _with_only(model: Any, names: tuple[str, ...]) -> Any:
    """Return a copy that shares these modules' weights, and lets the others be freed.

    It has configs of its own, as a runner switches the model's to another attention function.
    """
    copies: dict[int, Any] = {}
    for name, module in model.named_children():
        if name in names:
            tensors = itertools.chain(module.parameters(), module.buffers())
            copies |= {id(tensor): tensor for tensor in tensors}
        else:
            copies[id(module)] = torch.nn.Identity()
    return copy.deepcopy(model, copies)
