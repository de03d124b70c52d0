"""What this machine offers: its device, its fastest dtype, its cores and its memory."""

import logging
import os
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from castwell.models.errors import StartError
from castwell.models.runners.cpu.features import HAS_BFLOAT16

_log = logging.getLogger("castwell")

_CGROUP = Path("/sys/fs/cgroup")
# The files that hold a quota and then a period: in cgroups v2, and in v1.
_CPU_QUOTA_FILES = ("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")


def pick_device(asked: str, device_files: Path = Path("/dev")) -> torch.device:
    if asked != "auto":
        return _checked_device(asked)
    # The driver's files are there even if it is too old, or its libraries are not found.
    has_card = torch.cuda.is_available() or any(device_files.glob("nvidia[0-9]*"))
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if has_card and not is_hidden:
        try:
            return _checked_device("cuda")
        except StartError as error:
            _log.warning("Using the CPU, though this machine has an NVIDIA card: %s", error)
    return torch.device("cpu")


def _checked_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().splitlines()[0]
        raise StartError(f"device {name!r} is not available: {cause}") from None
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)  # Triton launches on the current device
    return device


def pick_dtype(asked: str, device: torch.device) -> torch.dtype:
    if asked != "auto":
        dtype: torch.dtype = getattr(torch, asked)
        return dtype
    if device.type == "cuda":
        if torch.cuda.is_bf16_supported(including_emulation=False):
            return torch.bfloat16
        return torch.float16
    if HAS_BFLOAT16:
        return torch.bfloat16
    return torch.float32


def usable_cores(cgroup: Path = _CGROUP) -> int:
    """Threads that wait for each other by spinning must each have a core of their own."""
    cores = psutil.cpu_count(logical=False) or 1
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    for names in _CPU_QUOTA_FILES:
        with suppress(OSError, ValueError):  # no such file, or "max"
            text = " ".join((cgroup / name).read_text() for name in names)
            quota, period = map(int, text.split())
            if quota > 0:
                cores = min(cores, max(quota // period, 1))
    return cores


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    free = int(psutil.virtual_memory().available)
    with suppress(OSError, ValueError):  # no such file, or "max"
        limit = int((_CGROUP / "memory.max").read_text())
        free = min(free, limit)
    return free


def cache_bytes(device: torch.device, gpu_share: float, wanted_on_host: int) -> int:
    """Return how much the KV cache may take."""
    if device.type == "cuda":
        torch.cuda.empty_cache()
        free, total = torch.cuda.mem_get_info(device)
        return int(free - total * (1 - gpu_share))
    return min(wanted_on_host, free_bytes(device) // 2)
