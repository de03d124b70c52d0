"""Any other decoder: the stock modules, with Triton's attention."""

from functools import partial
from typing import Any

import torch

from castwell.models.runners.cuda.attention import paged_attention
from castwell.models.runners.cuda.batch import Batch
from castwell.models.runners.lora import Adapter, StockAdapters
from castwell.models.runners.stock import Attention, stock_logits
from castwell.models.runners.tensor_cache import TensorCache


class StockDecoder:
    def __init__(
        self, model: Any, cache: TensorCache, max_graph_rows: int, adapters: list[Adapter]
    ) -> None:
        self._adapters = StockAdapters(model, adapters)
        self._model = model
        self._cache = cache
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
        positions = batch.positions.long()
        attend = partial(self._attend, batch)
        with self._adapters.applied(batch.adapters, outputs):
            return stock_logits(self._model, tokens, positions, outputs, attend)

    def _attend(
        self,
        batch: Batch,
        attention: Attention,
        queries: torch.Tensor,
        keys: torch.Tensor,
        values: torch.Tensor,
    ) -> torch.Tensor:
        cache = self._cache.layers[attention.layer]
        cache.write(batch.slots, keys, values)
        return paged_attention(attention, queries, cache, batch)
