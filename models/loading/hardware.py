"""What this machine offers: its device, its fastest dtype, its cores and its memory."""

import os
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from castwell.models.errors import StartError
from castwell.models.runners.cpu.simd import HAS_BFLOAT16

_CPU_QUOTAS = ("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")  # cgroups v2, then v1


def pick_device(asked: str) -> torch.device:
    if asked == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(asked)
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError) as error:
        raise StartError(
            f"device {asked!r} is not available: {str(error).splitlines()[0]}"
        ) from None
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)  # Triton launches on the current device
    return device


def pick_dtype(asked: str, device: torch.device) -> torch.dtype:
    if asked != "auto":
        dtype: torch.dtype = getattr(torch, asked)
        return dtype
    if device.type == "cuda":
        return (
            torch.bfloat16
            if torch.cuda.is_bf16_supported(including_emulation=False)
            else torch.float16
        )
    return torch.bfloat16 if HAS_BFLOAT16 else torch.float32


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Threads that wait for each other by spinning must each have a core of their own."""
    cores = psutil.cpu_count(logical=False) or 1
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    for names in _CPU_QUOTAS:
        with suppress(OSError, ValueError):  # no such file, or "max"
            quota, period = map(
                int, " ".join((cgroup / name).read_text() for name in names).split()
            )
            cores = min(cores, max(quota // period, 1)) if quota > 0 else cores
    return cores


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    free = int(psutil.virtual_memory().available)
    with suppress(OSError, ValueError):  # no such file, or "max"
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free


def cache_bytes(device: torch.device, gpu_share: float, one_context: int) -> int:
    if device.type == "cuda":
        torch.cuda.empty_cache()
        free, total = torch.cuda.mem_get_info(device)
        return int(free - total * (1 - gpu_share))
    return min(max(one_context, 512 << 20), free_bytes(device) // 2)
