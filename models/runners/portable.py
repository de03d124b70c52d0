"""Runs any stock decoder on any device, with attention in plain torch."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention

from castwell.models.arrays import Logits, TokenIds
from castwell.models.errors import StartError
from castwell.models.runners.protocol import PAGE_TOKENS, Chunk, pack_rows
from castwell.models.runners.stock import Attention, stock_logits
from castwell.models.runners.tensors import fetch_logits


class PortableRunner:
    name = "portable"

    def __init__(self, model: Any) -> None:
        self._model, self._device = model, model.device
        self._cache: dict[
            int, tuple[torch.Tensor, torch.Tensor]
        ] = {}  # keys and values by layer: [slot, head, size]
        self.all_logits = torch.empty(0)

        def note_shapes(
            attention: Attention, query: torch.Tensor, *halves: torch.Tensor
        ) -> torch.Tensor:
            keys, values = (half.new_zeros((PAGE_TOKENS, *half.shape[1:])) for half in halves)
            self._cache[attention.layer] = keys, values
            return query.new_zeros((*query.shape[:2], values.shape[2]))

        with torch.inference_mode():
            stock_logits(model, *[self._tensor([0])] * 3, note_shapes)  # type: ignore[call-arg, arg-type]
        if not self._cache:
            raise StartError(
                f"{type(model).__name__} is not supported: it does not use the attention interface"
            )

    def _tensor(self, numbers: object) -> torch.Tensor:
        return torch.tensor(numbers, dtype=torch.long, device=self._device)

    def page_bytes(self) -> int:
        return sum(half[:PAGE_TOKENS].nbytes for layer in self._cache.values() for half in layer)

    def allocate(self, pages: int) -> None:
        for layer, halves in self._cache.items():
            keys, values = (
                half.new_zeros((pages * PAGE_TOKENS, *half.shape[1:])) for half in halves
            )
            self._cache[layer] = keys, values

    @torch.inference_mode()
    def copy_page(self, source: int, target: int) -> None:
        pages = [
            half.view(-1, PAGE_TOKENS, *half.shape[1:])
            for layer in self._cache.values()
            for half in layer
        ]
        torch._foreach_copy_([half[target] for half in pages], [half[source] for half in pages])

    @torch.inference_mode()
    def run(self, chunks: list[Chunk]) -> None:
        rows = pack_rows(chunks)
        contexts = []  # for each chunk, the slots of all its sequence's tokens
        for chunk in chunks:
            slots = (np.array(chunk.pages)[:, None] * PAGE_TOKENS + np.arange(PAGE_TOKENS)).ravel()
            contexts.append(self._tensor(slots[: chunk.position + len(chunk.tokens)]))
        attend = partial(
            self._attend,
            [len(chunk.tokens) for chunk in chunks],
            contexts,
            self._tensor(rows.slots()),
        )
        tokens, positions, outputs = map(self._tensor, (rows.tokens, rows.positions, rows.outputs))
        self.all_logits = stock_logits(self._model, tokens, positions, outputs, attend).float()

    def logits(self, output: int, tokens: TokenIds | None) -> Logits:
        return fetch_logits(self.all_logits[output], tokens)

    def _store(
        self, layer: int, slots: torch.Tensor, key: torch.Tensor, value: torch.Tensor
    ) -> None:
        keys, values = self._cache[layer]
        keys[slots], values[slots] = key, value

    def _attend(
        self,
        counts: list[int],
        contexts: list[torch.Tensor],
        written: torch.Tensor,
        attention: Attention,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
    ) -> torch.Tensor:
        layer, scale, window, cap = attention
        self._store(layer, written, key, value)
        results = []
        for queries, context in zip(
            query.transpose(0, 1).split_with_sizes(counts, dim=1), contexts, strict=True
        ):
            count = queries.shape[1]
            slots = context[-(window + count - 1) :] if window else context
            keys, values = (half[slots].transpose(0, 1)[None] for half in self._cache[layer])
            mask = torch.ones(count, len(slots), dtype=torch.bool, device=self._device).tril(
                len(slots) - count
            )
            if window:
                mask = mask.triu(len(slots) - count - window + 1)
            if cap:
                group = query.shape[1] // key.shape[1]
                scores = (
                    torch.tanh(queries @ keys.repeat_interleave(group, 1).mT * (scale / cap)) * cap
                )
                shares = scores.masked_fill(~mask, -torch.inf).softmax(-1, dtype=torch.float32)
                results.append(shares.to(query.dtype) @ values.repeat_interleave(group, 1))
            else:
                results.append(
                    scaled_dot_product_attention(
                        queries[None], keys, values, mask, scale=scale, enable_gqa=True
                    )
                )
        return torch.cat(results, dim=2)[0].transpose(0, 1).contiguous()
