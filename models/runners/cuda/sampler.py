"""Masks, penalises and samples every output of a pass on the device, and waits for it once."""

from dataclasses import dataclass, field

import numpy as np
import torch
import triton
from numpy.typing import NDArray

from castwell.models.arrays import Logits, TokenIds
from castwell.models.engine.sequence import Generation
from castwell.models.protocol import Sampling
from castwell.models.runners.cuda import kernels
from castwell.models.runners.cuda.runner import upload
from castwell.models.runners.portable import PortableRunner, fetch_logits
from castwell.models.sampling.drafter import Draft
from castwell.models.sampling.noise import noise_key, noisy
from castwell.models.sampling.sampler import Sampler

_CANDIDATES = 4  # if the cursor refuses them all, which is rare, that row's logits are fetched
_BLOCK = 2048
_CHECKED_OUTPUTS = 8
_SORTED_AT_ONCE = 64  # rows, to bound the memory that sorting takes


@dataclass
class _Rules:
    """How to sample each output."""

    masks: NDArray[np.int32]  # the first allows every token
    mask_numbers: list[int] = field(default_factory=list)
    samplers: list[Sampler] = field(default_factory=list)
    noise_keys: list[int] = field(default_factory=list)
    adjustments: list[tuple[TokenIds, Logits, Logits]] = field(
        default_factory=list
    )  # with cells for tokens

    def add(self, mask_number: int, sampler: Sampler, before: list[int], ahead: list[int]) -> None:
        if sampler.adjusts:
            tokens, penalties, offsets = sampler.adjustments(before + ahead)
            self.adjustments.append(
                (tokens + len(self.samplers) * sampler.vocabulary_size, penalties, offsets)
            )
        self.mask_numbers.append(mask_number)
        self.samplers.append(sampler)
        self.noise_keys.append(
            noise_key(sampler.seed, len(before) + len(ahead)) if sampler.temperature else 0
        )


class DevicePicks:
    def __init__(self, logits: torch.Tensor, best: torch.Tensor) -> None:
        self._logits, self._best = logits, best.to("cpu", non_blocking=True)
        self._arrived = torch.cuda.current_stream().record_event() if best.is_cuda else None

    def wait(self) -> list[list[int]]:
        if self._arrived:
            self._arrived.synchronize()  # unlike a plain copy, this does not wait for the passes queued since
        return [row if row[-1] >= 0 else row[: row.index(-1)] for row in self._best.tolist()]

    def logits(self, output: int, tokens: TokenIds | None) -> Logits:
        return fetch_logits(self._logits[output], tokens)


class DevicePicker:
    def __init__(self, runner: PortableRunner) -> None:
        self._runner = runner

    def __call__(self, turns: list[tuple[Generation, Draft]]) -> DevicePicks:
        """The forward pass is only queued when this is called, so the masks are made while it runs."""
        rules, masks_made = self._blank_rules(), 1
        for generation, draft in turns:
            guide, sampler = generation.guide, generation.sampler
            for index, cursor in enumerate(draft.cursors):
                ahead = draft.tokens[:index]
                masked = sampler.needs_mask(cursor) and guide.fill_mask(
                    rules.masks[masks_made], ahead, cursor
                )
                rules.add(masks_made if masked else 0, sampler, guide.tokens, ahead)
                masks_made += masked
        rules.masks = rules.masks[:masks_made]
        return self._pick(rules)

    def agrees_with_host(self) -> bool:
        """Sample the last pass in the way that takes the most memory, and check its first outputs."""
        outputs, size = self._runner.all_logits.shape
        spread = float(
            self._runner.all_logits[-1].std()
        )  # at this temperature, both logits and noise decide
        sampling = Sampling(temperature=spread, top_p=1 - 1e-6, seed=1, logit_bias={0: 0.0})
        sampler, rules = Sampler(sampling, Sampling(), [], size), self._blank_rules()
        rules.masks[1:] = 0x55555555
        for output in range(outputs):
            rules.add(1, sampler, [0] * (output % _CHECKED_OUTPUTS), [])
        picks, even = self._pick(rules), np.arange(0, size, 2)
        return all(
            best[:1]
            == [
                even[noisy(picks.logits(output, even), even, spread, sampler.seed, output).argmax()]
            ]
            for output, best in enumerate(picks.wait()[:_CHECKED_OUTPUTS])
        )

    def _blank_rules(self) -> _Rules:
        outputs, size = self._runner.all_logits.shape
        masks = np.empty((outputs + 1, -(-size // 32)), np.int32)
        masks[0] = -1
        return _Rules(masks)

    @torch.inference_mode()
    def _pick(self, rules: _Rules) -> DevicePicks:
        logits, samplers = self._runner.all_logits, rules.samplers
        size, device = logits.shape[1], logits.device
        if rules.adjustments:
            parts = zip(*rules.adjustments, strict=True)
            cells, factors, addends = (upload(np.concatenate(part), device) for part in parts)
            logits = logits.clone()
            before = logits.view(-1)[cells]
            logits.view(-1)[cells] = (
                torch.where(before > 0, before / factors, before * factors) + addends
            )

        masking = upload(rules.masks, device), upload(np.array(rules.mask_numbers), device)
        noise_keys, scores = upload(np.array(rules.noise_keys), device), torch.empty_like(logits)
        cutoffs = logits.new_full((len(logits),), -torch.inf)

        def score(temperatures: torch.Tensor) -> None:
            grid = len(logits), triton.cdiv(size, _BLOCK)
            kernels.score[grid](
                logits, *masking, cutoffs, temperatures, noise_keys, scores, size, _BLOCK
            )

        if truncated := [row for row, sampler in enumerate(samplers) if sampler.truncates]:
            score(torch.zeros_like(cutoffs))
            for start in range(0, len(truncated), _SORTED_AT_ONCE):
                rows = truncated[start : start + _SORTED_AT_ONCE]
                chosen = upload(np.array(rows), device)
                cutoffs[chosen] = _cutoffs(scores[chosen], [samplers[row] for row in rows])
        score(upload(np.array([sampler.temperature for sampler in samplers], np.float32), device))
        best, tokens = scores.topk(_CANDIDATES)
        return DevicePicks(self._runner.all_logits, tokens.masked_fill(best == -torch.inf, -1))


def _cutoffs(logits: torch.Tensor, samplers: list[Sampler]) -> torch.Tensor:
    """Return the lowest logit that min_p, top_k and top_p leave in each row."""
    size = logits.shape[1]
    settings = [
        (s.temperature, s.min_p, min(s.top_k, size) if s.top_k > 0 else size, s.top_p)
        for s in samplers
    ]
    temperature, min_p, top_k, top_p = upload(np.array(settings, np.float32), logits.device).T[
        :, :, None
    ]
    ordered = logits.topk(max(count for _, _, count, _ in settings)).values
    weights = ((ordered - ordered[:, :1]) / temperature).exp()
    weights *= (weights >= min_p) & (torch.arange(ordered.shape[1], device=logits.device) < top_k)
    mass = weights.cumsum(1)
    kept = (weights > 0) & (mass - weights < top_p * mass[:, -1:])
    return ordered.masked_fill(~kept, torch.inf).amin(1)
