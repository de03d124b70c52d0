"""Any other decoder: the stock modules, with Triton's kernels wherever rows meet."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from castwell.models.runners.cuda.attention import max_span_rows, paged_attention
from castwell.models.runners.cuda.batch import Batch
from castwell.models.runners.cuda.experts import own_experts
from castwell.models.runners.cuda.stock_recurrence import step_for
from castwell.models.runners.lora import Adapter, StockAdapters
from castwell.models.runners.recurrence import Recurrence
from castwell.models.runners.stock import Attention, StockModel
from castwell.models.runners.stock_images import images_applied
from castwell.models.runners.tensor_cache import TensorCache


class StockDecoder:
    def __init__(
        self, model: Any, context: int, max_graph_rows: int, adapters: list[Adapter]
    ) -> None:
        self._adapters = StockAdapters(model, adapters)
        self._model = model
        self._stock = StockModel(model, context)
        self._has_mrope = any(hasattr(module, "mrope_section") for module in model.modules())
        self.cache = TensorCache()
        spans = []
        for attention, queries, keys, values in self._stock.attentions.values():
            if not attention.shares_keys:
                self.cache.add_layer(attention.layer, attention.window, keys, values)
            spans.append(max_span_rows(queries.shape[1], self.cache.layers[attention.layer]))
        self.span_rows = min(spans)
        self._steps = {}
        for sample in self._stock.recurrences:
            recurrence = sample.recurrence
            self._steps[recurrence.layer, recurrence.kind] = step_for(sample, self.cache)
        # All graphs write to one buffer, as logits are large.
        head = model.get_output_embeddings()
        self._graph_logits: torch.Tensor = head.weight.new_empty(
            (max_graph_rows, head.out_features)
        )

    def forward(self, batch: Batch) -> torch.Tensor:
        """Return every row's logits, as a stock model does not stop short of its head."""
        logits = self.eager_logits(batch, outputs=None)
        return self._graph_logits[: len(batch.tokens)].copy_(logits)

    def logits_from(self, results: torch.Tensor) -> torch.Tensor:
        return results

    def eager_logits(self, batch: Batch, outputs: torch.Tensor | None) -> torch.Tensor:
        tokens = batch.tokens.long()
        positions = batch.rope_positions if self._has_mrope else batch.positions
        attend = partial(self._attend, batch)
        recur = partial(self._recur, batch)
        with ExitStack() as hooks:
            hooks.enter_context(self._adapters.applied(batch.adapters, outputs))
            hooks.enter_context(own_experts(self._model))
            if batch.eager:
                hooks.enter_context(images_applied(self._model, batch.eager.images))
            return self._stock.logits(tokens, positions.long(), outputs, attend, recur)

    def _recur(
        self, batch: Batch, recurrence: Recurrence, inputs: list[torch.Tensor]
    ) -> torch.Tensor:
        return self._steps[recurrence.layer, recurrence.kind](batch, *inputs)

    def _attend(
        self,
        batch: Batch,
        attention: Attention,
        queries: torch.Tensor,
        keys: torch.Tensor,
        values: torch.Tensor,
    ) -> torch.Tensor:
        cache = self.cache.layers[attention.layer]
        if not attention.shares_keys:
            cache.write(batch.slots_in(cache.store), keys, values)
        return paged_attention(attention, queries, cache, batch)
