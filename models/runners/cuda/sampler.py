"""Masks, penalises and samples every output of a pass on the device, and waits for it once."""

from typing import Protocol

import numpy as np
import torch
import triton

from castwell.grammars.decoding.matcher import Bitmask, bitmask_words
from castwell.models.arrays import Logits, TokenIds
from castwell.models.protocol import Sampling
from castwell.models.runners.cuda.sampler_kernel import score
from castwell.models.runners.tensors import fetch_logits, upload
from castwell.models.sampling.device import SamplingTask
from castwell.models.sampling.noise import noise_key, noisy
from castwell.models.sampling.refusals import CONTENDERS, Contenders
from castwell.models.sampling.rules import penalised, within_top_p
from castwell.models.sampling.sampler import Adjustments, Sampler

_CANDIDATES = 4  # if the cursor refuses them all, which is rare, that row's logits are fetched
_NO_TOKEN = -1
_BLOCK = 2048
_CHECKED_OUTPUTS = 8
_SORTED_AT_ONCE = 64  # rows, to bound the memory that sorting takes


class HasLogits(Protocol):
    all_logits: torch.Tensor  # of the latest pass, as [output, token]


class _SamplingBatch:
    """How to sample each output of a pass."""

    def __init__(self, logits: torch.Tensor) -> None:
        outputs, size = logits.shape
        self._bitmasks = np.empty((outputs + 1, bitmask_words(size)), np.int32)
        self._bitmasks[0] = -1  # allows every token, for all the outputs that need no mask
        self._mask_count = 1
        self.mask_numbers: list[int] = []
        self.samplers: list[Sampler] = []
        self.noise_keys: list[int] = []
        self.adjustments: list[Adjustments] = []  # their tokens index the flattened logits

    @property
    def bitmasks(self) -> Bitmask:
        return self._bitmasks[: self._mask_count]

    @property
    def next_bitmask(self) -> Bitmask:
        """Fill this before adding an output that has a mask."""
        bitmask: Bitmask = self._bitmasks[self._mask_count]
        return bitmask

    def add(self, sampler: Sampler, output: list[int], draft: list[int], has_mask: bool) -> None:
        if sampler.adjusts:
            tokens, penalties, offsets = sampler.adjustments(output + draft)
            row_start = len(self.samplers) * sampler.vocabulary_size
            self.adjustments.append(Adjustments(row_start + tokens, penalties, offsets))
        if has_mask:
            self.mask_numbers.append(self._mask_count)
            self._mask_count += 1
        else:
            self.mask_numbers.append(0)
        key = 0
        if sampler.temperature:
            key = noise_key(sampler.seed, len(output) + len(draft))
        self.noise_keys.append(key)
        self.samplers.append(sampler)


class CudaSamples:
    def __init__(
        self, logits: torch.Tensor, best: torch.Tensor, contenders: list[torch.Tensor]
    ) -> None:
        """`contenders` is their tokens and their logits, or nothing if no output was truncated."""
        self._logits = logits
        self._contenders = [each.to("cpu", non_blocking=True) for each in contenders]
        self._best = best.to("cpu", non_blocking=True)
        self._arrived = torch.cuda.current_stream().record_event() if best.is_cuda else None

    def wait(self) -> list[list[int]]:
        if self._arrived:
            self._arrived.synchronize()  # a plain copy would wait for the passes queued since
        rows: list[list[int]] = self._best.tolist()
        for row in rows:
            while row and row[-1] == _NO_TOKEN:
                row.pop()
        return rows

    def contenders(self, output: int) -> Contenders:
        return Contenders(*(each[output].tolist() for each in self._contenders))

    def logits(self, output: int, tokens: TokenIds | None) -> Logits:
        return fetch_logits(self._logits[output], tokens)


class CudaSampler:
    def __init__(self, runner: HasLogits) -> None:
        self._runner = runner

    def sample(self, tasks: list[SamplingTask]) -> CudaSamples:
        """The forward pass is only queued at this point, so the masks are made while it runs."""
        batch = _SamplingBatch(self._runner.all_logits)
        for guide, sampler, draft in tasks:
            for index, cursor in enumerate(draft.cursors):
                drafted = draft.tokens[:index]
                has_mask = False
                if sampler.needs_mask(cursor):
                    has_mask = guide.masks.fill_bitmask(batch.next_bitmask, drafted, cursor)
                batch.add(sampler, guide.output.tokens, drafted, has_mask)
        return self._sample(batch)

    def agrees_with_host(self) -> bool:
        """Sample the latest pass in the way that takes the most memory, and check some outputs."""
        logits = self._runner.all_logits
        outputs, size = logits.shape
        temperature = float(logits[-1].std())  # so that both logits and noise decide
        sampling = Sampling(temperature=temperature, top_p=1 - 1e-6, seed=1, logit_bias={0: 0.0})
        sampler = Sampler(sampling, Sampling(), [], size)
        batch = _SamplingBatch(logits)
        for output in range(outputs):
            batch.next_bitmask.fill(0x55555555)  # the even tokens
            batch.add(sampler, [0] * (output % _CHECKED_OUTPUTS), [], has_mask=True)

        samples = self._sample(batch)
        even = np.arange(0, size, 2)
        for output, best in enumerate(samples.wait()[:_CHECKED_OUTPUTS]):
            scores = noisy(samples.logits(output, even), even, temperature, sampler.seed, output)
            if best[:1] != [even[scores.argmax()]]:
                return False
        return True

    @torch.inference_mode()
    def _sample(self, batch: _SamplingBatch) -> CudaSamples:
        logits = _adjusted(self._runner.all_logits, batch.adjustments)
        outputs, size = logits.shape
        device = logits.device
        bitmasks = upload(batch.bitmasks, device)
        mask_numbers = upload(np.array(batch.mask_numbers), device)
        noise_keys = upload(np.array(batch.noise_keys), device)
        cutoffs = logits.new_full((outputs,), -torch.inf)
        scores = torch.empty_like(logits)

        def fill_scores(temperatures: torch.Tensor) -> None:
            launch = score[outputs, triton.cdiv(size, _BLOCK)]
            inputs = logits, bitmasks, mask_numbers, cutoffs, temperatures, noise_keys
            launch(*inputs, scores, size, _BLOCK)

        truncated = [row for row, sampler in enumerate(batch.samplers) if sampler.truncates]
        contenders = []
        if truncated:
            fill_scores(torch.zeros_like(cutoffs))  # masked, and without noise
            likeliest = scores.topk(min(CONTENDERS, size))
            contenders = [likeliest.indices, likeliest.values]
        for start in range(0, len(truncated), _SORTED_AT_ONCE):
            rows = truncated[start : start + _SORTED_AT_ONCE]
            indexes = upload(np.array(rows), device)
            cutoffs[indexes] = _cutoffs(scores[indexes], [batch.samplers[row] for row in rows])

        temperatures = np.array([sampler.temperature for sampler in batch.samplers], np.float32)
        fill_scores(upload(temperatures, device))
        best, tokens = scores.topk(_CANDIDATES)
        tokens = tokens.masked_fill(best == -torch.inf, _NO_TOKEN)
        return CudaSamples(self._runner.all_logits, tokens, contenders)


def _adjusted(logits: torch.Tensor, adjustments: list[Adjustments]) -> torch.Tensor:
    if not adjustments:
        return logits
    columns = zip(*adjustments, strict=True)
    cells, penalties, offsets = (upload(np.concatenate(each), logits.device) for each in columns)
    adjusted = logits.clone()  # log-probabilities are read from the originals
    flat = adjusted.view(-1)
    flat[cells] = penalised(flat[cells], penalties, offsets)
    return adjusted


def _cutoffs(logits: torch.Tensor, samplers: list[Sampler]) -> torch.Tensor:
    """Return the lowest logit that min_p, top_k and top_p leave in each row."""
    size = logits.shape[1]
    top_ks = [min(sampler.top_k, size) if sampler.top_k > 0 else size for sampler in samplers]
    settings = [
        (sampler.temperature, sampler.min_p, top_k, sampler.top_p)
        for sampler, top_k in zip(samplers, top_ks, strict=True)
    ]
    uploaded = upload(np.array(settings, np.float32), logits.device)
    temperature, min_p, top_k, top_p = uploaded.T[:, :, None]

    ordered = logits.topk(max(top_ks)).values
    ranks = torch.arange(ordered.shape[1], device=logits.device)
    weights = ((ordered - ordered[:, :1]) / temperature).exp()
    weights *= (weights >= min_p) & (ranks < top_k)
    kept = (weights > 0) & within_top_p(weights, top_p, weights.sum(1, keepdim=True))
    return ordered.masked_fill(~kept, torch.inf).amin(1)
