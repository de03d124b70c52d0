"""Masks, penalises and samples every output of a pass on the device, and waits for it once."""

import numpy as np
import torch
import triton

from models.drafting import Draft
from models.generation import Generation
from models.gpu import kernels
from models.gpu.runner import upload
from models.noise import noise_key
from models.portable import PortableRunner
from models.sampling import Sampler

_CANDIDATES = 4  # if the cursor refuses them all, which is rare, that row's logits are fetched
_BLOCK = 2048
_SORTED_AT_ONCE = 64  # rows, to bound the memory that sorting takes


class DevicePicker:
    def __init__(self, runner: PortableRunner) -> None:
        self._runner = runner

    @torch.inference_mode()
    def __call__(self, turns: list[tuple[Generation, Draft]]) -> list[list[int]]:
        """Return each output's best tokens, supposing that the draft before it holds.

        The forward pass is only queued when this is called, so the masks are made while it runs.
        """
        logits = self._runner.all_logits
        size, device = logits.shape[1], logits.device
        masks = np.empty((len(logits) + 1, -(-size // 32)), np.int32)
        masks[0], masks_made = -1, 1
        samplers: list[Sampler] = []
        mask_numbers, keys, adjustments = [], [], []
        for generation, draft in turns:
            guide, sampler = generation.guide, generation.sampler
            for index, cursor in enumerate(draft.cursors):
                ahead = draft.tokens[:index]
                masked = sampler.needs_mask(cursor) and guide.fill_mask(masks[masks_made], ahead, cursor)
                mask_numbers.append(masks_made if masked else 0)
                masks_made += masked
                keys.append(noise_key(sampler.seed, len(guide.tokens) + index) if sampler.temperature else 0)
                if sampler.adjusts:
                    tokens, penalties, offsets = sampler.adjustments(guide.tokens + ahead)
                    adjustments.append((tokens + len(samplers) * size, penalties, offsets))
                samplers.append(sampler)
        if adjustments:
            cells, factors, addends = (upload(np.concatenate(part), device) for part in zip(*adjustments, strict=True))
            logits = logits.clone()
            before = logits.view(-1)[cells]
            logits.view(-1)[cells] = torch.where(before > 0, before / factors, before * factors) + addends

        masking = upload(masks[:masks_made], device), upload(np.array(mask_numbers), device)
        noise_keys, scores = upload(np.array(keys), device), torch.empty_like(logits)
        cutoffs = logits.new_full((len(logits),), -torch.inf)

        def score(temperatures: torch.Tensor) -> None:
            grid = len(logits), triton.cdiv(size, _BLOCK)
            kernels.score[grid](logits, *masking, cutoffs, temperatures, noise_keys, scores, size, _BLOCK)

        if truncated := [row for row, sampler in enumerate(samplers) if sampler.truncates]:
            score(torch.zeros_like(cutoffs))
            for start in range(0, len(truncated), _SORTED_AT_ONCE):
                rows = truncated[start : start + _SORTED_AT_ONCE]
                chosen = upload(np.array(rows), device)
                cutoffs[chosen] = _cutoffs(scores[chosen], [samplers[row] for row in rows])
        score(upload(np.array([sampler.temperature for sampler in samplers], np.float32), device))
        best, tokens_found = scores.topk(_CANDIDATES)
        picks = tokens_found.masked_fill(best == -torch.inf, -1).tolist()
        return [[token for token in row if token >= 0] for row in picks]


def _cutoffs(logits: torch.Tensor, samplers: list[Sampler]) -> torch.Tensor:
    """Return the lowest logit that min_p, top_k and top_p leave in each row."""
    size = logits.shape[1]
    settings = [(s.temperature, s.min_p, min(s.top_k, size) if s.top_k > 0 else size, s.top_p) for s in samplers]
    temperature, min_p, top_k, top_p = upload(np.array(settings, np.float32), logits.device).T[:, :, None]
    ordered = logits.topk(max(count for _, _, count, _ in settings)).values
    weights = ((ordered - ordered[:, :1]) / temperature).exp()
    weights *= (weights >= min_p) & (torch.arange(ordered.shape[1], device=logits.device) < top_k)
    mass = weights.cumsum(1)
    kept = (weights > 0) & (mass - weights < top_p * mass[:, -1:])
    return ordered.masked_fill(~kept, torch.inf).amin(1)
