"""One step of generation: schedule, draft, run one forward pass, then sample and verify."""

import math
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from castwell.grammars.engines import MAX_DRAFT_TOKENS
from castwell.models.engine.fairness import FairShare
from castwell.models.engine.generation import Generation
from castwell.models.engine.host_time import HostTime
from castwell.models.engine.scheduler import Scheduler
from castwell.models.engine.verification import PassOutputs, verify
from castwell.models.protocol import Event, Failed, Load
from castwell.models.runners.protocol import MAX_DRAFT_ROWS, MAX_OUTPUTS_WITH_STATE, Chunk, Runner
from castwell.models.sampling.device import DeviceSampler, DeviceSamples, SamplingTask
from castwell.models.sampling.drafter import Draft, Drafter

_MIN_TIME_SLICE = 0.05
_DRAFT_TO_PREFILL = 4  # how many times the work of a pass's prompt chunks its drafts may be
_SCORED_DRAFT_DIVISOR = 4  # a scored draft is shorter, as all logits of each of its rows are kept


class _Decoding(NamedTuple):
    """A sequence that gets tokens from a pass."""

    generation: Generation
    draft: Draft
    first_output: int
    removals: int  # the sequence's count when the pass began


class _Pass(NamedTuple):
    decodings: list[_Decoding]
    samples: DeviceSamples | None
    seconds: float


class StepLoop:
    def __init__(
        self,
        runner: Runner,
        scheduler: Scheduler[Generation],
        drafter: Drafter | None,
        device_sampler: DeviceSampler | None = None,
        pass_seconds: float = math.inf,
    ) -> None:
        """`pass_seconds` is the fixed cost of a forward pass."""
        self._runner = runner
        self._scheduler = scheduler
        self._drafter = drafter
        self._device_sampler = device_sampler
        self._pass_seconds = pass_seconds
        self._fair_share = FairShare(max(_MIN_TIME_SLICE, 2 * pass_seconds))
        self._host_time = HostTime(self._fair_share)
        self._generations: dict[str, Generation] = {}
        self._events: list[Event] = []
        self._underway: _Pass | None = None
        self._steps = 0

    @property
    def is_idle(self) -> bool:
        return not self._generations

    def load(self) -> Load:
        scheduler = self._scheduler
        return Load(len(scheduler.running), len(scheduler.waiting), scheduler.cache.pages_in_use)

    def add(self, generation: Generation) -> None:
        generation.allowance.add_answer()
        self._generations[generation.id] = generation
        self._scheduler.waiting.append(generation)

    def remove(self, request_id: str) -> None:
        generation = self._generations.pop(request_id, None)
        if generation:
            self._scheduler.remove(generation)

    def step(self) -> list[Event]:
        self._steps += 1
        self._events = []
        for copy in self._scheduler.admit():
            self._runner.copy(copy)
        if self._is_overlap_faster():
            self._overlapped_step()
        else:
            self._plain_step()
        return self._events

    def _is_overlap_faster(self) -> bool:
        """It is if the host's work takes longer than the second pass that overlap costs."""
        running = len(self._scheduler.running)
        if self._device_sampler is None or running < 2:
            return False
        return running * self._host_time.seconds_per_sequence > self._pass_seconds

    def _plain_step(self) -> None:
        if self._underway:
            self._postprocess(self._underway)
            self._underway = None
        self._postprocess(self._run(self._schedule()))

    def _overlapped_step(self) -> None:
        """The batch goes in halves: the host verifies one while the device runs the other."""
        half = (len(self._scheduler.running) + 1) // 2
        earlier = self._underway
        self._underway = self._run(self._schedule(max_decoding=half))
        if earlier:
            self._postprocess(earlier)

    def _schedule(self, max_decoding: int | None = None) -> dict[Generation, int]:
        tenants = {generation.tenant for generation in self._scheduler.running}
        resting = self._fair_share.begin_step(tenants)
        return self._scheduler.schedule(max_decoding, resting)

    def _run(self, counts: dict[Generation, int]) -> _Pass:
        """Start a pass over so many pending tokens of each sequence, and over their drafts."""
        drafts = self._drafts([each for each, count in counts.items() if count == each.pending])
        chunks = []
        decodings = []
        outputs = 0
        rows: Counter[int] = Counter()  # by tenant
        # The rows of one adapter are multiplied together.
        for generation, count in sorted(counts.items(), key=lambda pair: pair[0].adapter):
            if generation.id not in self._generations:  # it failed while drafting
                continue
            draft = drafts.get(generation)
            chunk = _chunk(generation, count, draft)
            chunks.append(chunk)
            rows[generation.tenant] += len(chunk.tokens)
            self._scheduler.cache.advance(generation, count)
            if draft:
                decodings.append(_Decoding(generation, draft, outputs, generation.removals))
                outputs += len(draft.cursors)

        started = time.perf_counter()
        if chunks:
            self._runner.run(chunks)
        samples = self._sample_on_device(decodings)
        seconds = time.perf_counter() - started
        for tenant, count in rows.items():
            self._fair_share.charge(tenant, seconds * count / rows.total())
        return _Pass(decodings, samples, seconds)

    def _sample_on_device(self, decodings: list[_Decoding]) -> DeviceSamples | None:
        if self._device_sampler is None or not decodings:
            return None
        tasks = [
            SamplingTask(generation.guide, generation.sampler, draft)
            for generation, draft, _, _ in decodings
        ]
        return self._device_sampler.sample(tasks)

    def _drafts(self, generations: list[Generation]) -> dict[Generation, Draft]:
        """Return a draft for each, which may be empty."""
        if not generations:
            return {}
        max_tokens = self._max_draft_tokens(generations)
        min_chance = self._drafter.min_chance(len(generations)) if self._drafter else 1.0
        self._host_time.begin_phase()
        cache = self._scheduler.cache
        drafts = {}
        for generation in generations:
            draft = None
            if self._host_time.has_time_left(generation.tenant):
                work = partial(self._draft, generation, min_chance, max_tokens)
                draft = self._isolated(generation, work)
            if draft is None or not cache.grow_for_draft(generation, len(draft.tokens)):
                draft = Draft.of_known_tokens([], generation.guide.output.cursor)
            drafts[generation] = draft
        return drafts

    def _max_draft_tokens(self, generations: list[Generation]) -> int:
        """Bound both a pass's rows and the cached tokens that they read."""
        max_rows = min(MAX_DRAFT_ROWS, _DRAFT_TO_PREFILL * self._scheduler.prefill_rows)
        max_attended = _DRAFT_TO_PREFILL * self._scheduler.attended_tokens
        attended = sum(len(generation.tokens) for generation in generations)
        return int(min(max_rows / len(generations), max_attended / attended))

    def _draft(self, generation: Generation, min_chance: float, max_tokens: int) -> Draft | None:
        guide = generation.guide
        if generation.scorer:
            rows = max_tokens // _SCORED_DRAFT_DIVISOR
            max_tokens = max(rows - 1, 0)  # the sequence's own row is scored too
        if self._scheduler.cache.has_states:
            max_tokens = min(max_tokens, MAX_OUTPUTS_WITH_STATE - 1)
        if generation.forced:
            rest = generation.forced[len(guide.output.tokens) : -1]
            return Draft.of_known_tokens(
                rest[: min(max_tokens, MAX_DRAFT_TOKENS)], guide.output.cursor
            )
        if self._drafter is None:
            return None
        prompt = generation.prompt.data
        draft = self._drafter.draft(guide, generation.draft_scope, prompt, min_chance, max_tokens)
        return generation.grounder.trimmed(draft) if generation.grounder else draft

    def _postprocess(self, done: _Pass) -> None:
        outputs = PassOutputs(self._runner.logits)
        if done.samples:
            outputs = PassOutputs(done.samples.logits, done.samples.wait(), done.samples.contenders)
        self._host_time.begin_phase()
        for decoding in sorted(done.decodings, key=lambda each: each.generation.last_served):
            generation = decoding.generation
            if generation.removals != decoding.removals:  # preempted or aborted meanwhile
                continue
            if not self._host_time.has_time_left(generation.tenant, min_seconds=done.seconds):
                generation.computed -= 1  # its last row runs again
                continue
            generation.last_served = self._steps
            was_rolled_back = self._isolated(generation, partial(self._verify, decoding, outputs))
            if generation.is_finished:
                self.remove(generation.id)
            elif was_rolled_back:
                self._scheduler.restart(generation)
                generation.follow_rollback()

    def _verify(self, decoding: _Decoding, outputs: PassOutputs) -> bool:
        """Take a sequence's tokens and report them. Return whether it was rolled back instead."""
        generation, draft, first_output, _ = decoding
        was_rolled_back = verify(generation, draft, self._drafter, outputs, first_output)
        if not generation.stats.first_token_seconds:
            generation.stats.first_token_seconds = time.monotonic() - generation.arrived
        self._events += generation.events()
        return was_rolled_back

    def _isolated[T](self, generation: Generation, work: Callable[[], T]) -> T | None:
        """Whatever goes wrong in the work ends its request and no other, and gives None.

        The work may be interrupted, so it must not change the scheduler.
        """
        try:
            return self._host_time.run(generation, work)
        except Exception as error:
            self._events.append(Failed.of(generation.id, error))
            self.remove(generation.id)
            return None


def _chunk(generation: Generation, count: int, draft: Draft | None) -> Chunk:
    """Without a draft, the chunk stops short of the prompt's end, and gives no logits."""
    if draft is None:
        return generation.chunk(count, [], [])
    reads_all = generation.scorer is not None or generation.guide.masks.are_loose
    needs_all_logits = [reads_all or cursor.allows_many_tokens for cursor in draft.cursors]
    return generation.chunk(count, draft.tokens, needs_all_logits)
