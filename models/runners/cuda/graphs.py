"""Captures a forward pass in a CUDA graph."""

from collections.abc import Callable
from typing import Any

import torch

Forward = Callable[[], torch.Tensor]


def can_capture(forward: Forward) -> bool:
    """Some stock modules read a result on the host, which a graph cannot do."""
    forward()  # compiles the kernels, which cannot happen during capture either
    torch.cuda.set_sync_debug_mode("error")
    try:
        forward()
    except RuntimeError:
        return False
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return True


def capture(forward: Forward, memory_pool: Any) -> Forward:
    """Return a function that replays it. Each replay overwrites the result of the one before."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=memory_pool):
        result = forward()

    def replay() -> torch.Tensor:
        graph.replay()
        return result

    return replay
