"""Runs any stock transformers decoder on a packed batch, by standing in for its attention function."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from models.batch import PAGE_TOKENS, Chunk, Logits, TokenIds
from models.errors import StartError

_ATTENTION = "castwell_paged"


class _Span(NamedTuple):
    rows: slice
    slots: torch.Tensor  # where the cache holds each of the sequence's tokens, those of these rows last


class PortableRunner:
    name = "portable"

    def __init__(self, model: Any) -> None:
        self._model = model
        self._cache: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}  # by layer: [slot, head, size]
        self._logits: Logits = np.empty((0, 0), np.float32)
        self._pages = 1
        self.run([Chunk([0], 0, [0], [True])])  # lets the layers show the shapes of their keys and values
        if not self._cache:
            raise StartError(f"{type(model).__name__} does not use transformers' attention interface")

    def page_bytes(self) -> int:
        return sum(half[:PAGE_TOKENS].nbytes for layer in self._cache.values() for half in layer)

    def allocate(self, pages: int) -> None:
        self._pages = pages
        for layer, (keys, values) in self._cache.items():
            self._cache[layer] = self._empty_like(keys), self._empty_like(values)

    def _empty_like(self, rows: torch.Tensor) -> torch.Tensor:
        return rows.new_zeros((self._pages * PAGE_TOKENS, *rows.shape[1:]))

    @torch.inference_mode()
    def copy_page(self, source: int, target: int) -> None:
        for layer in self._cache.values():
            for half in layer:
                pages = half.view(-1, PAGE_TOKENS, *half.shape[1:])
                pages[target] = pages[source]

    @torch.inference_mode()
    def run(self, chunks: list[Chunk]) -> None:
        device = self._model.device
        tokens: list[int] = []
        positions: list[int] = []
        outputs: list[int] = []
        spans = []
        for chunk in chunks:
            length = chunk.position + len(chunk.tokens)
            slots = (np.array(chunk.pages)[:, None] * PAGE_TOKENS + np.arange(PAGE_TOKENS)).ravel()[:length]
            spans.append(_Span(slice(len(tokens), len(tokens) + len(chunk.tokens)), torch.tensor(slots, device=device)))
            tokens += chunk.tokens
            positions += range(chunk.position, length)
            outputs += range(len(tokens) - len(chunk.wide), len(tokens))
        written = torch.cat([slots[rows.start - rows.stop :] for rows, slots in spans])
        stock = self._model.config._attn_implementation
        self._model.config._attn_implementation = _ATTENTION
        try:
            result = self._model(
                input_ids=torch.tensor([tokens], device=device),
                position_ids=torch.tensor([positions], device=device),
                logits_to_keep=torch.tensor(outputs, dtype=torch.long, device=device),
                use_cache=False,
                paged=(self, spans, written),
            )
        finally:
            self._model.config._attn_implementation = stock
        self._logits = result.logits[0].float().cpu().numpy()

    def logits(self, output: int, tokens: TokenIds | None) -> Logits:
        logits: Logits = self._logits[output] if tokens is None else self._logits[output, tokens]
        return logits

    def store(self, layer: int, written: torch.Tensor, *halves: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        keys, values = (half[0].transpose(0, 1) for half in halves)
        if layer not in self._cache:
            self._cache[layer] = self._empty_like(keys), self._empty_like(values)
        self._cache[layer][0][written], self._cache[layer][1][written] = keys, values
        return self._cache[layer]


def _paged_attention(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, _mask: object, **options: Any
) -> tuple[torch.Tensor, None]:
    if "paged" not in options or options.get("s_aux") is not None:
        raise StartError(f"{type(module).__name__} needs a kind of attention that Castwell does not implement")
    runner, spans, written = options["paged"]
    keys, values = runner.store(module.layer_idx, written, key, value)
    window, cap = options.get("sliding_window"), options.get("softcap")
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    results = []
    for rows, slots in spans:
        count = rows.stop - rows.start
        slots = slots[-(window + count - 1) :] if window else slots  # noqa: PLW2901
        seen_keys, seen_values = (half[slots].transpose(0, 1)[None] for half in (keys, values))
        mask = torch.ones(count, len(slots), dtype=torch.bool, device=query.device).tril(len(slots) - count)
        if window:
            mask = mask.triu(len(slots) - count - window + 1)
        if cap:
            groups = query.shape[1] // key.shape[1]
            scores = query[:, :, rows] @ seen_keys.repeat_interleave(groups, 1).mT * scale
            shares = (torch.tanh(scores / cap) * cap).masked_fill(~mask, -torch.inf).softmax(-1, dtype=torch.float32)
            results.append(shares.to(query.dtype) @ seen_values.repeat_interleave(groups, 1))
        else:
            attend = scaled_dot_product_attention
            results.append(attend(query[:, :, rows], seen_keys, seen_values, mask, scale=scale, enable_gqa=True))
    return torch.cat(results, dim=2).transpose(1, 2).contiguous(), None


AttentionInterface.register(_ATTENTION, _paged_attention)
