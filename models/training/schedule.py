"""Which samples each step takes, and at what learning rate. docs/learning.md gives the reasons."""

import math
import random
from os.path import commonprefix

from castwell.models.training.packing import Piece
from castwell.models.training.samples import Sample

_LEARNING_RATE = 2e-3  # for a model of the next width; a wider one takes smaller steps
_WIDTH = 576
_WARM_UP_SHARE = 0.08
_STEP_TOKENS = 320
_EPOCHS = 1.5
_MIN_STEPS = 60  # which a few rows reach in more epochs
_MAX_EPOCHS = 8
_MAX_STEPS = 2000  # beyond which steps grow instead
_FIXED_SHARE = 0.15  # of an answer's keys that are targets: they are soon learned, and cost logits
_CHECKS = 3


class Schedule:
    """It depends only on the number of the step, so a resumed job goes on just as it would have."""

    def __init__(self, samples: list[Sample], epochs: float | None, width: int) -> None:
        shared = len(commonprefix([sample.tokens for sample in samples]))
        tokens = max(sum(len(sample.tokens) - shared for sample in samples), 1)
        per_step = min(max(round(_STEP_TOKENS * len(samples) / tokens), 1), len(samples))
        if epochs is None:
            epochs = min(max(_EPOCHS, _MIN_STEPS * per_step / len(samples)), _MAX_EPOCHS)
        uses = math.ceil(epochs * len(samples))
        self._per_step = max(per_step, math.ceil(uses / _MAX_STEPS))
        self.steps = math.ceil(uses / self._per_step)
        self._peak_rate = _LEARNING_RATE * math.sqrt(_WIDTH / max(width, _WIDTH))

        shuffler = random.Random(0)  # noqa: S311
        self._order: list[Sample] = []
        while len(self._order) < self.steps * self._per_step:
            self._order += shuffler.sample(samples, len(samples))

    def pieces(self, step: int) -> list[Piece]:
        picker = random.Random(step)  # noqa: S311
        pieces = []
        for sample in self._order[step * self._per_step : (step + 1) * self._per_step]:
            fixed = [index for index in sample.fixed if picker.random() < _FIXED_SHARE]
            pieces.append(Piece(sample.tokens, sample.choices + fixed))
        return pieces

    def learning_rate(self, step: int) -> float:
        """It rises briefly, and then falls to nothing."""
        rising = (step + 1) / (_WARM_UP_SHARE * self.steps)
        falling = (self.steps - step) / ((1 - _WARM_UP_SHARE) * self.steps)
        return self._peak_rate * min(rising, falling, 1)

    def is_check_due(self, steps_done: int) -> bool:
        """Held-out rows are tried late, where the best weights are."""
        interval = max(self.steps // (2 * _CHECKS - 1), 1)
        return steps_done in range(self.steps, self.steps - _CHECKS * interval, -interval)
