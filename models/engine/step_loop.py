"""One step of generation: schedule, draft, run one forward pass, then sample and verify."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import NamedTuple, Protocol, TypeVar

from castwell.grammars.constraint import TooComplexError
from castwell.grammars.engines import LOOK_AHEAD
from castwell.models.arrays import Logits, TokenIds
from castwell.models.engine.fairness import FairShare
from castwell.models.engine.scheduler import Scheduler
from castwell.models.engine.sequence import Generation
from castwell.models.engine.time_limit import TimeLimit, TimeLimitExceeded
from castwell.models.engine.verification import LogitsOf, verify
from castwell.models.errors import failure
from castwell.models.protocol import Event, Load
from castwell.models.runners.protocol import MAX_DRAFT_ROWS, Chunk, Runner
from castwell.models.sampling.drafter import Draft, Drafter

_T = TypeVar("_T")

# Host time for one sequence in one step. Its last step validates the whole text, hence the second term.
_SECONDS_PER_TURN = 0.75
_SECONDS_PER_BYTE_WRITTEN = 0.0001
_HOST_SECONDS_PER_TENANT = (
    0.25  # in one step, or as long as the pass took; its other sequences wait for the next
)
_SHORTEST_TIME_SLICE = 0.05
_DRAFT_TO_PREFILL = 4  # how many times the work of a pass's prompt chunks its drafts may be


class Picks(Protocol):
    """A pass's samples, which a device may still be computing."""

    def wait(self) -> list[list[int]]:
        """Return each output's best few tokens, supposing that the draft before it holds."""

    def logits(self, output: int, tokens: TokenIds | None) -> Logits: ...


Picker = Callable[[list[tuple[Generation, Draft]]], Picks]


class _Pass(NamedTuple):
    turns: list[tuple[Generation, Draft]]  # of the sequences that get tokens from it
    removals: list[int]
    picks: Picks | None
    seconds: float


class Stepper:
    def __init__(
        self,
        runner: Runner,
        scheduler: Scheduler[Generation],
        drafter: Drafter | None,
        picker: Picker | None = None,
        pass_seconds: float = math.inf,
    ) -> None:
        """With a picker, passes run beside the host. `pass_seconds` is the fixed cost of one."""
        self._runner, self._scheduler, self._drafter = runner, scheduler, drafter
        self._picker, self._pass_seconds = picker, pass_seconds
        self._generations: dict[str, Generation] = {}
        self._events: list[Event] = []
        self._underway: _Pass | None = None
        self._turn_seconds = 0.0  # what the host lately spends on a sequence in a step
        self._steps = 0
        self._fair_share = FairShare(max(_SHORTEST_TIME_SLICE, 2 * pass_seconds))
        self._host_seconds: defaultdict[int, float] = defaultdict(float)  # by tenant, in this step
        self._time_limit = TimeLimit()

    @property
    def idle(self) -> bool:
        return not self._generations

    def load(self) -> Load:
        return Load(
            len(self._scheduler.running), len(self._scheduler.waiting), self._scheduler.pool.in_use
        )

    def add(self, generation: Generation) -> None:
        generation.allowance.add_answer()
        self._generations[generation.request.id] = generation
        self._scheduler.waiting.append(generation)

    def remove(self, request_id: str) -> None:
        if generation := self._generations.pop(request_id, None):
            self._scheduler.remove(generation)

    def step(self) -> list[Event]:
        """If the host's work takes longer than a further pass, the batch goes in halves, and one hides the other."""
        self._steps += 1
        self._host_seconds.clear()
        for source, target in self._scheduler.admit():
            self._runner.copy_page(source, target)
        running = len(self._scheduler.running)
        in_halves = (
            self._picker and running > 1 and running * self._turn_seconds > self._pass_seconds
        )
        earlier, latest = (
            self._underway,
            self._start_pass((running + 1) // 2 if in_halves else None),
        )
        self._underway = latest if in_halves else None
        if earlier:
            self._finish_pass(earlier)
        if not in_halves:
            self._finish_pass(latest)
        events, self._events = self._events, []
        return events

    def _start_pass(self, most_decoding: int | None) -> _Pass:
        resting = self._fair_share.begin_step(
            {generation.tenant for generation in self._scheduler.running}
        )
        counts = self._scheduler.plan(most_decoding, resting)
        drafts = self._drafts(
            [generation for generation, count in counts.items() if count == generation.pending]
        )
        turns, chunks = [], []
        rows: defaultdict[int, int] = defaultdict(int)  # by tenant
        for generation, count in counts.items():
            if generation.request.id not in self._generations:  # its draft failed
                continue
            draft = drafts.get(generation) or Draft([], [], [])
            tokens = (
                generation.tokens[generation.computed : generation.computed + count] + draft.tokens
            )
            reads_all = generation.scorer is not None or generation.guide.loosely_masked
            wide = [reads_all or cursor.allows_many_tokens for cursor in draft.cursors]
            chunks.append(Chunk(tokens, generation.computed, generation.pages, wide))
            rows[generation.tenant] += len(tokens)
            self._scheduler.advance(generation, count)
            if draft.cursors:
                turns.append((generation, draft))

        started = time.perf_counter()
        if chunks:
            self._runner.run(chunks)
        picks = self._picker(turns) if self._picker and turns else None
        seconds = time.perf_counter() - started
        for tenant, count in rows.items():
            self._fair_share.charge(tenant, seconds * count / sum(rows.values()))
        return _Pass(turns, [generation.removals for generation, _ in turns], picks, seconds)

    def _drafts(self, generations: list[Generation]) -> dict[Generation, Draft]:
        if not generations:
            return {}
        scheduler = self._scheduler
        rows = min(MAX_DRAFT_ROWS, _DRAFT_TO_PREFILL * scheduler.prefill_rows)
        attended = sum(len(generation.tokens) for generation in generations)
        most = int(
            min(rows / len(generations), _DRAFT_TO_PREFILL * scheduler.attended_tokens / attended)
        )
        threshold = self._drafter.threshold(len(generations)) if self._drafter else 1.0
        drafts = {}
        for generation in generations:
            draft = None
            if self._host_seconds[generation.tenant] < _HOST_SECONDS_PER_TENANT:
                draft = self._charged_to(
                    generation, partial(self._draft, generation, threshold, most)
                )
            if draft is None or not scheduler.pool.grow(
                generation.pages, len(generation.tokens) + len(draft.tokens)
            ):
                draft = Draft([], [generation.guide.cursor], [[]])
            drafts[generation] = draft
        return drafts

    def _draft(self, generation: Generation, threshold: float, most: int) -> Draft | None:
        guide = generation.guide
        if generation.scorer:
            most //= _DRAFT_TO_PREFILL  # all logits of each row are kept
        if generation.forced:
            tokens = generation.forced[len(guide.tokens) : -1][: min(most, LOOK_AHEAD)]
            return Draft(tokens, [guide.cursor] * (len(tokens) + 1), [[]] * (len(tokens) + 1))
        if self._drafter:
            return self._drafter.draft(
                guide, generation.tenant, generation.prompt_bytes, threshold, most
            )
        return None

    def _finish_pass(self, done: _Pass) -> None:
        best, logits_of = (
            (done.picks.wait(), done.picks.logits) if done.picks else (None, self._runner.logits)
        )
        first_outputs = accumulate((len(draft.cursors) for _, draft in done.turns), initial=0)
        turns = zip(done.turns, done.removals, first_outputs, strict=False)
        self._host_seconds.clear()
        for (generation, draft), removals, output in sorted(
            turns, key=lambda turn: turn[0][0].last_served
        ):
            if generation.removals != removals:
                continue
            if self._host_seconds[generation.tenant] > max(_HOST_SECONDS_PER_TENANT, done.seconds):
                generation.computed -= 1  # its last row runs again
                continue
            generation.last_served = self._steps
            rolled_back = self._charged_to(
                generation, partial(self._turn, generation, draft, output, logits_of, best)
            )
            if generation.over:
                self.remove(generation.request.id)
            elif rolled_back:
                self._scheduler.restart(generation)
                generation.tokens = (
                    generation.tokens[: generation.prompt_length] + generation.guide.tokens
                )

    def _charged_to(self, generation: Generation, work: Callable[[], _T]) -> _T | None:
        """Count the work's time against the request. Whatever goes wrong ends it and no other, and gives None.

        The work may be interrupted, so it must not change the scheduler.
        """
        most_seconds = _SECONDS_PER_TURN + _SECONDS_PER_BYTE_WRITTEN * len(generation.guide.text)
        started = time.thread_time()
        try:
            generation.allowance.check()
            return self._time_limit.call(most_seconds, work)
        except TimeLimitExceeded:
            self._fail(
                generation, TooComplexError("following the constraint takes too long for one token")
            )
        except Exception as error:
            self._fail(generation, error)
        finally:
            seconds = time.thread_time() - started
            generation.allowance.spend_seconds(seconds)
            self._host_seconds[generation.tenant] += seconds
            self._fair_share.charge(generation.tenant, seconds)
            self._turn_seconds += (
                2 * seconds - self._turn_seconds
            ) / 256  # a turn is in here to draft and to verify
        return None

    def _fail(self, generation: Generation, error: Exception) -> None:
        self._events.append(failure(generation.request.id, error))
        self.remove(generation.request.id)

    def _turn(
        self,
        generation: Generation,
        draft: Draft,
        first_output: int,
        logits_of: LogitsOf,
        best: list[list[int]] | None,
    ) -> bool:
        """Take a sequence's tokens from a pass, and report them. Return whether its text was rolled back instead."""
        rolled_back = verify(generation, draft, self._drafter, first_output, logits_of, best)
        effort = generation.effort
        effort.first_token_seconds = (
            effort.first_token_seconds or time.monotonic() - generation.arrived
        )
        done = generation.result() if generation.over else None
        if generation.request.stream and (delta := generation.delta()):
            self._events.append(delta)
        if done:
            self._events.append(done)
        return rolled_back
