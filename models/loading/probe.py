"""Compares a runner's logits with the stock model's, on each path that serving takes."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from castwell.models.arrays import Logits
from castwell.models.runners.capabilities import LoadableRunner
from castwell.models.runners.linear import WeightFormat
from castwell.models.runners.lora import Adapter, StockAdapters
from castwell.models.runners.protocol import PAGE_TOKENS, CacheSize, Chunk, Copy, Store, pages_for

# Errors are means, in standard deviations of the logits.
_FLOAT32_TOLERANCE = 0.002
_ROUNDED_TOLERANCE = 0.02  # whatever the model; one that magnifies rounding gets more
_TIMES_THE_NOISE = 4  # right kernels come to 1 or 2, and a tenth of the RoPE base to about 8
_MAX_TOLERANCE = 0.5  # unrelated logits differ by about 1
_NUDGE = 2**-7  # a unit in bfloat16's last place

_TOKENS_ON_A_CPU = 3 * PAGE_TOKENS
_TOKENS_ON_A_CARD = 10 * PAGE_TOKENS  # more than a CUDA graph takes
_MAX_TOKENS_ON_A_CARD = 18 * PAGE_TOKENS  # to pass the edge of a window of 1,024
_PAST_THE_EDGE = 2 * PAGE_TOKENS
_SHORT_PROMPT = 20
_OUTPUTS = 8  # of a chunk
_ACCEPTED = 3  # of the draft's outputs
_DECODED = 3  # rows alone, and then as many in a batch


class _Result(NamedTuple):
    path: str
    positions: list[int]
    logits: Logits  # [position, token]


class Probe:
    """A text, and the stock model's logits for it, with the last adapter if there is one."""

    def __init__(
        self, model: Any, context: int, tokens: list[int], adapters: list[Adapter]
    ) -> None:
        self._model = model
        self._context = context
        self._adapters = adapters
        # In a random order, tokens make a model lean on their positions.
        length = min(_text_length(model), context)
        self._tokens: list[int] = np.random.default_rng(0).choice(tokens, length).tolist()
        formats = {WeightFormat.of(weight) for weight in model.parameters()}
        self._is_exact = model.dtype == torch.float32 and formats == {WeightFormat.FLOAT}
        self._expected = self._stock_logits()
        self._deviation = float(self._expected[-_SHORT_PROMPT:].float().std())

    def fault_of(self, runner: LoadableRunner) -> str | None:
        """Name the first path on which the runner's logits are wrong."""
        passes = _Passes(runner, self._tokens, len(self._adapters))
        for path, positions, logits in passes.results():
            expected = self._expected[positions].float().cpu().numpy()
            if not self._is_tolerable(logits - expected, positions):
                return path
        window = runner.layout.window
        if window and window + 2 * _PAST_THE_EDGE <= self._context:
            first, second = passes.with_other_pages_behind(window)
            if not self._is_tolerable(first - second, positions=[]):
                return "a window's edge"
        return None

    def _is_tolerable(self, differences: Logits, positions: list[int]) -> bool:
        errors = np.sort(np.abs(differences).mean(-1), axis=None) / self._deviation
        if self._is_exact or not np.isfinite(errors).all():
            return bool(errors.mean() <= _FLOAT32_TOLERANCE)
        # Now and then rounding moves one position far, as when it changes the choice of experts.
        error = float(errors[: max(len(errors) - 1, 1)].mean())
        if error <= _ROUNDED_TOLERANCE:
            return True
        if not positions:
            return False
        noise = max(float(self._noise.mean()), float(self._noise[positions].mean()))
        return error <= min(_TIMES_THE_NOISE * noise, _MAX_TOLERANCE)

    @cached_property
    def _noise(self) -> torch.Tensor:
        """How far rounding moves each position's logits, which depends on the model.

        The stock model runs again, with its embeddings changed in their last place.
        """
        generator = torch.Generator().manual_seed(0)

        def nudge(_module: Any, _inputs: Any, embeddings: torch.Tensor) -> torch.Tensor:
            steps = torch.randn(embeddings.shape, generator=generator).to(embeddings.device)
            return (embeddings * (1 + _NUDGE * steps)).to(embeddings.dtype)

        with self._model.get_input_embeddings().register_forward_hook(nudge):
            differences = self._stock_logits() - self._expected
        return differences.abs_().mean(1, dtype=torch.float32) / self._deviation

    def _stock_logits(self) -> torch.Tensor:
        model = self._model
        every_row = torch.ones(1, device=model.device)
        adapters = StockAdapters(model, self._adapters[-1:])
        with torch.inference_mode(), adapters.applied(every_row, None):
            result = model(torch.tensor([self._tokens], device=model.device), use_cache=False)
        logits: torch.Tensor = result.logits[0].cpu()
        return logits


def _text_length(model: Any) -> int:
    if model.device.type == "cpu":
        return _TOKENS_ON_A_CPU
    window = getattr(model.config.get_text_config(), "sliding_window", None) or 0
    if window + _PAST_THE_EDGE > _MAX_TOKENS_ON_A_CARD:
        return _TOKENS_ON_A_CARD
    return max(window + _PAST_THE_EDGE, _TOKENS_ON_A_CARD)


class _Passes:
    """Takes one text through a runner as the worker would, beside another sequence."""

    def __init__(self, runner: LoadableRunner, tokens: list[int], adapter: int) -> None:
        self._runner = runner
        self._tokens = tokens
        self._adapter = adapter
        # Item 0 of each store is the other sequence's, and the last is spare. Pages are out of
        # order, and differ between the stores.
        count = pages_for(len(tokens))
        self._pages = list(range(count, 0, -1))
        self._window_pages = self._pages[1:] + self._pages[:1]
        self._spare_page = count + 1
        self._state = 1
        self._position = 0
        self._replayed = 0
        runner.allocate(CacheSize(count + 2, count + 2, states=3))

    def results(self) -> Iterator[_Result]:
        """A text that is too short for all the paths stops early."""
        length = len(self._tokens)
        short = min(_SHORT_PROMPT, length)
        yield self._run("a short prompt", short)
        prompt_end = length - _OUTPUTS - _DECODED
        if prompt_end <= short:
            return
        self._position -= self._replayed  # as if none of its outputs had been accepted
        self._replayed = 0
        while self._position < prompt_end:
            rows = min(self._runner.limits.prefill_rows, prompt_end - self._position)
            yield self._run("a long prompt", rows, has_company=True)
        yield self._run("a draft", _ACCEPTED, rejected=_OUTPUTS - _ACCEPTED)
        yield self._decode("decoding one row", has_company=False)
        self._move_to_copies()
        yield self._decode("decoding in a batch, from copies in the cache", has_company=True)

    def with_other_pages_behind(self, window: int) -> list[Logits]:
        """Run one row twice, with pages that differ only where its window has left them behind.

        The same few pages stand for a long context, so this reaches the edge of any window.
        """
        position = window - 1 + _PAST_THE_EDGE
        count = pages_for(position + 1)
        pages = [self._pages[0]] * (count - 1) + [0]
        seen = [self._window_pages[0]] * (count - 1) + [0]
        behind = _PAST_THE_EDGE // PAGE_TOKENS
        found = []
        for page in self._window_pages[:2]:
            window_pages = [page] * behind + seen[behind:]
            chunk = Chunk(self._tokens[:1], position, pages, [True], window_pages=window_pages)
            self._runner.run([chunk])
            found.append(self._runner.logits(0, None).copy())
        return found

    def _decode(self, path: str, has_company: bool) -> _Result:
        steps = [self._run(path, 1, has_company) for _ in range(_DECODED)]
        positions = [step.positions[0] for step in steps]
        return _Result(path, positions, np.concatenate([step.logits for step in steps]))

    def _run(self, path: str, rows: int, has_company: bool = False, rejected: int = 0) -> _Result:
        """Run so many of the text's tokens, and then some that are not the text's."""
        end = self._position + rows
        tokens = self._tokens[self._position : end] + self._tokens[:rejected]
        outputs = min(len(tokens), _OUTPUTS)
        chunk = Chunk(
            tokens=tokens,
            position=self._position,
            pages=self._pages,
            needs_all_logits=[number % 2 == 0 for number in range(outputs)],
            adapter=self._adapter,
            window_pages=self._window_pages,
            state=self._state,
            replayed=self._replayed,
        )
        chunks = [chunk]
        if has_company:
            chunks.insert(0, Chunk(self._tokens[-_DECODED:], 0, [0], []))
        self._runner.run(chunks)
        self._position = end
        self._replayed = outputs - rejected
        logits = np.stack([self._runner.logits(each, None) for each in range(self._replayed)])
        return _Result(path, list(range(end - self._replayed, end)), logits)

    def _move_to_copies(self) -> None:
        layout = self._runner.layout
        latest = (self._position - 1) // PAGE_TOKENS
        if layout.page_bytes:
            self._runner.copy(Copy(Store.PAGES, self._pages[latest], self._spare_page))
            self._pages[latest] = self._spare_page
        if layout.window_page_bytes:
            source = self._window_pages[latest]
            self._runner.copy(Copy(Store.WINDOW_PAGES, source, self._spare_page))
            self._window_pages[latest] = self._spare_page
        if layout.state_bytes:
            self._runner.copy(Copy(Store.STATES, self._state, self._state + 1))
            self._state += 1
