"""Measures and limits the step loop's time in Python, which every request shares."""

import time
from collections import defaultdict
from collections.abc import Callable

from castwell.grammars.constraint import TooComplexError
from castwell.models.engine.fairness import FairShare
from castwell.models.engine.generation import Generation
from castwell.models.engine.time_limit import TimeLimit, TimeLimitExceeded

# For one sequence in one step. Its last step validates the whole text, hence the second term.
_SECONDS_PER_SEQUENCE = 0.75
_SECONDS_PER_BYTE_WRITTEN = 0.0001
_SECONDS_PER_TENANT = 0.25  # for drafting, and again for verifying; its other sequences then wait

_CALLS_PER_STEP = 2  # for each sequence: to draft and to verify
_AVERAGED_CALLS = 256


class HostTime:
    def __init__(self, fair_share: FairShare) -> None:
        self._fair_share = fair_share
        self._time_limit = TimeLimit()
        self._spent: defaultdict[int, float] = defaultdict(float)  # by tenant, in this phase
        self.seconds_per_sequence = 0.0  # in a step, lately

    def begin_phase(self) -> None:
        self._spent.clear()

    def has_time_left(self, tenant: int, min_seconds: float = 0) -> bool:
        return self._spent[tenant] <= max(_SECONDS_PER_TENANT, min_seconds)

    def run[T](self, generation: Generation, work: Callable[[], T]) -> T:
        """Charge the work's time to its request. It may be interrupted at any statement."""
        written = len(generation.guide.output.text)
        max_seconds = _SECONDS_PER_SEQUENCE + _SECONDS_PER_BYTE_WRITTEN * written
        started = time.thread_time()
        try:
            generation.allowance.check()
            return self._time_limit.call(max_seconds, work)
        except TimeLimitExceeded:
            raise TooComplexError("following the constraint takes too long for one token") from None
        finally:
            self._charge(generation, time.thread_time() - started)

    def _charge(self, generation: Generation, seconds: float) -> None:
        generation.allowance.spend_seconds(seconds)
        self._spent[generation.tenant] += seconds
        self._fair_share.charge(generation.tenant, seconds)
        change = _CALLS_PER_STEP * seconds - self.seconds_per_sequence
        self.seconds_per_sequence += change / _AVERAGED_CALLS
