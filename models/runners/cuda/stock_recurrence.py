"""Serves the stock modules' recurrent layers, with kernels where there are some."""

import torch

from castwell.models.runners.cuda.batch import Batch
from castwell.models.runners.cuda.recurrence import Convolution, DeltaRule, DeltaSizes
from castwell.models.runners.recurrence import Kind, Recurrence
from castwell.models.runners.recurrent_state import empty_slot, recur_in_slots
from castwell.models.runners.stock import RecurrenceSample
from castwell.models.runners.tensor_cache import TensorCache


class StockRecurrence:
    def __init__(self, samples: list[RecurrenceSample], cache: TensorCache) -> None:
        self._cache = cache
        self._convolutions: dict[int, Convolution] = {}  # by layer, as is the next
        self._delta_rules: dict[int, DeltaRule] = {}
        self.loops_on_host = False
        for sample in samples:
            self._add(sample)

    def _add(self, sample: RecurrenceSample) -> None:
        recurrence, inputs = sample
        layer = recurrence.layer
        if recurrence.kind is Kind.CONVOLUTION and recurrence.activation in (None, "silu"):
            module = recurrence.module
            taps = module.weight.detach()[:, 0].T.float().contiguous()
            has_silu = recurrence.activation == "silu"
            self._convolutions[layer] = Convolution(
                self._cache, layer, taps, inputs[0].dtype, has_silu, module.bias
            )
        elif recurrence.kind is Kind.DELTA_RULE:
            sizes = DeltaSizes(inputs[0].shape[1], *recurrence.state_shape)
            self._delta_rules[layer] = DeltaRule(self._cache, layer, sizes, like=inputs[0])
        else:
            self.loops_on_host = True
            for name, tensor in empty_slot(sample).items():
                self._cache.add_state(name, tensor)

    def __call__(
        self, batch: Batch, recurrence: Recurrence, inputs: list[torch.Tensor]
    ) -> torch.Tensor:
        layer = recurrence.layer
        if recurrence.kind is Kind.CONVOLUTION and layer in self._convolutions:
            return self._convolutions[layer](inputs[0].contiguous(), batch)
        if recurrence.kind is Kind.DELTA_RULE:
            queries, keys, values, log_decays, strengths = inputs
            vectors = torch.cat([queries.flatten(1), keys.flatten(1), values.flatten(1)], dim=1)
            gates = torch.cat([strengths.float(), log_decays.float()], dim=1)
            return self._delta_rules[layer](vectors, gates, batch)
        chunks = batch.eager.chunks if batch.eager else []
        return recur_in_slots(self._cache.states, chunks, recurrence, inputs)
