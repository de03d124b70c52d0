"""What the step loop needs of a sampler that runs on the device, beside the forward pass."""

from typing import NamedTuple, Protocol

from castwell.grammars.decoding.guide import Guide
from castwell.models.arrays import Logits, TokenIds
from castwell.models.sampling.drafter import Draft
from castwell.models.sampling.refusals import Contenders
from castwell.models.sampling.sampler import Sampler


class SamplingTask(NamedTuple):
    """One sequence of a pass. It has an output for each of its draft's cursors."""

    guide: Guide
    sampler: Sampler
    draft: Draft


class DeviceSamples(Protocol):
    """A pass's samples, which the device may still be computing."""

    def wait(self) -> list[list[int]]:
        """Return each output's best few tokens, supposing that the draft before it holds."""

    def contenders(self, output: int) -> Contenders:
        """After `wait`: for an output that was truncated, the likeliest tokens in its mask."""

    def logits(self, output: int, tokens: TokenIds | None) -> Logits:
        """As `Runner.logits`, but for this pass even if a later one has begun."""


class DeviceSampler(Protocol):
    def sample(self, tasks: list[SamplingTask]) -> DeviceSamples:
        """Begin to sample the outputs of the latest pass."""
