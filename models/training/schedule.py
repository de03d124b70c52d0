"""Which samples each step takes, and at what learning rate. docs/learning.md gives the reasons."""

import math
import random
import statistics
from os.path import commonprefix

from castwell.models.training.packing import Piece
from castwell.models.training.samples import Sample

_LEARNING_RATE = 2e-3  # for a model of the next width; a wider one takes smaller steps
_WIDTH = 576
_STEADY_ROWS = 3  # a step with fewer is noisy, and is made smaller too
_WARM_UP_STEPS = 6
_STEP_TOKENS = 320
_STEPS_PER_EPOCH = 1000  # beyond which steps grow instead

# The rate stays at its peak until the rows are nearly learned, and then falls to nothing.
_PEAK_SHARE = 0.6  # of all the steps
_LEARNED_LOSS = 1.2  # of a whole record, in nats
_AVERAGED_STEPS = 16
_MIN_EPOCHS = 2
_MAX_EPOCHS = 4
_MANY_STEPS = 260  # after which there are no further epochs than the fewest
_MIN_STEPS = 60  # which a few rows reach in more epochs
_MAX_EPOCHS_OF_FEW = 8

_FIXED_SHARE = 0.15  # of an answer's keys that are targets: they are soon learned, and cost logits
_CHECKS = 2


class Schedule:
    """It depends only on the losses so far, so a resumed job goes on just as it would have."""

    def __init__(self, samples: list[Sample], epochs: float | None, width: int) -> None:
        shared = len(commonprefix([sample.tokens for sample in samples]))
        tokens = max(sum(len(sample.tokens) - shared for sample in samples), 1)
        per_step = min(max(round(_STEP_TOKENS * len(samples) / tokens), 1), len(samples))
        self._per_step = max(per_step, len(samples) // _STEPS_PER_EPOCH)
        self._peak_rate = _LEARNING_RATE * math.sqrt(_WIDTH / max(width, _WIDTH))
        self._peak_rate *= min(self._per_step / _STEADY_ROWS, 1)

        epoch = len(samples) / self._per_step  # in steps
        enough = min(_MIN_STEPS, _MAX_EPOCHS_OF_FEW * epoch)
        self._min_steps = math.ceil(max(_MIN_EPOCHS * epoch, enough))
        # This is the most. It shrinks once the rows are nearly learned.
        self.steps = max(math.ceil(min(_MAX_EPOCHS * epoch, _MANY_STEPS)), self._min_steps)
        if epochs:
            self.steps = math.ceil(epochs * epoch)
            self._min_steps = self.steps
        self.losses: list[float] = []

        shuffler = random.Random(0)  # noqa: S311
        self._order: list[Sample] = []
        while len(self._order) < self.steps * self._per_step:
            self._order += shuffler.sample(samples, len(samples))

    @property
    def steps_done(self) -> int:
        return len(self.losses)

    @property
    def recent_loss(self) -> float:
        return statistics.fmean(self.losses[-_AVERAGED_STEPS:])

    def finish_step(self, loss: float) -> None:
        """`loss` is the mean over the step's records."""
        self.losses.append(loss)
        if self.recent_loss < _LEARNED_LOSS:
            needed = math.ceil(self.steps_done / _PEAK_SHARE)
            self.steps = min(self.steps, max(needed, self._min_steps))

    def pieces(self) -> list[Piece]:
        step = self.steps_done
        picker = random.Random(step)  # noqa: S311
        pieces = []
        for sample in self._order[step * self._per_step : (step + 1) * self._per_step]:
            fixed = [index for index in sample.fixed if picker.random() < _FIXED_SHARE]
            pieces.append(Piece(sample.tokens, sample.choices + fixed))
        return pieces

    def learning_rate(self) -> float:
        rising = (self.steps_done + 1) / min(_WARM_UP_STEPS, self.steps / 4)
        falling = (self.steps - self.steps_done) / ((1 - _PEAK_SHARE) * self.steps)
        return self._peak_rate * min(rising, falling, 1)

    def is_check_due(self) -> bool:
        """Held-out rows are tried as the rate falls, where the best weights are."""
        interval = max(round((1 - _PEAK_SHARE) * self.steps / _CHECKS), 1)
        return self.steps_done in range(self.steps, self.steps - _CHECKS * interval, -interval)
