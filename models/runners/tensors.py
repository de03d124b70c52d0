"""Moves arrays between the host and a device."""

from typing import Any

import torch
from numpy.typing import NDArray

from castwell.models.arrays import Logits, TokenIds


def upload(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    """Copy without waiting for the device, which takes pinned memory."""
    tensor = torch.from_numpy(array)
    if device.type != "cuda":
        return tensor
    return tensor.pin_memory().to(device, non_blocking=True)


def fetch_logits(row: torch.Tensor, tokens: TokenIds | None) -> Logits:
    logits: Logits = row.cpu().numpy()
    if tokens is None:
        return logits.copy()
    return logits[tokens]
