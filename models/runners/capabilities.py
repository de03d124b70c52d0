"""What a runner tells the loader about itself.

This is apart from `protocol`, which the scheduler imports, because samplers need numba.
"""

import math
from typing import NamedTuple, Protocol

from castwell.models.runners.protocol import Runner
from castwell.models.sampling.device import DeviceSampler


class PassLimits(NamedTuple):
    """How much the scheduler should put in one pass."""

    prefill_rows: int
    attended_tokens: float


# Past that many attended tokens, reading the cache is nearly all of a pass.
CPU_LIMITS = PassLimits(prefill_rows=128, attended_tokens=1 << 18)
ACCELERATOR_LIMITS = PassLimits(prefill_rows=2048, attended_tokens=math.inf)


class CheckableSampler(DeviceSampler, Protocol):
    def agrees_with_host(self) -> bool:
        """Sample the latest pass, and compare with what the host would pick."""


class LoadableRunner(Runner, Protocol):
    limits: PassLimits
    needs_profile_run: bool  # to see how much of a card's memory a step needs beside the KV cache

    def device_sampler(self) -> CheckableSampler | None:
        """Return a sampler for this runner's logits, if it offers one. A profile run checks it."""
