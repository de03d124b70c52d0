"""One step of generation: schedule, draft, run one forward pass, then sample and verify."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import NamedTuple, Protocol

from grammars.constraint import TooComplexError
from models.batch import Chunk, Logits, Runner, TokenIds
from models.drafting import Draft, Drafter
from models.errors import failure
from models.generation import Generation
from models.messages import Event, Load
from models.scheduler import Scheduler

# What one request's constraint may cost the loop that all requests share: some hundred times the usual.
_SECONDS_PER_REQUEST = 3.0
_SECONDS_PER_TOKEN = 0.003
DRAFT_ROWS = 1024  # in one pass, which bounds the memory for logits

LogitsOf = Callable[[int, TokenIds | None], Logits]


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

    @property
    def idle(self) -> bool:
        return not self._generations

    def load(self) -> Load:
        return Load(len(self._scheduler.running), len(self._scheduler.waiting), self._scheduler.pool.in_use)

    def add(self, generation: Generation) -> None:
        self._generations[generation.request.id] = generation
        self._scheduler.waiting.append(generation)

    def remove(self, request_id: str) -> None:
        if generation := self._generations.pop(request_id, None):
            self._scheduler.remove(generation)

    def step(self) -> list[Event]:
        """If the host's work takes longer than a further pass, the batch goes in halves, and one hides the other."""
        for source, target in self._scheduler.admit():
            self._runner.copy_page(source, target)
        running = len(self._scheduler.running)
        in_halves = self._picker and running > 1 and running * self._turn_seconds > self._pass_seconds
        earlier, latest = self._underway, self._start_pass((running + 1) // 2 if in_halves else None)
        self._underway = latest if in_halves else None
        if earlier:
            self._finish_pass(earlier)
        if not in_halves:
            self._finish_pass(latest)
        events, self._events = self._events, []
        return events

    def _start_pass(self, most_decoding: int | None) -> _Pass:
        counts = self._scheduler.plan(most_decoding)
        sampled = sum(count == generation.pending for generation, count in counts.items())
        threshold = self._drafter.threshold(sampled) if self._drafter else 1.0
        turns, chunks = [], []
        for generation, count in counts.items():
            with self._charged_to(generation):
                draft = (
                    self._draft(generation, threshold, sampled) if count == generation.pending else Draft([], [], [])
                )
                tokens = generation.tokens[generation.computed : generation.computed + count] + draft.tokens
                reads_all = generation.scorer is not None or generation.guide.loosely_masked
                wide = [reads_all or cursor.wide for cursor in draft.cursors]
                chunks.append(Chunk(tokens, generation.computed, generation.pages, wide))
                self._scheduler.advance(generation, count)
                turns += [(generation, draft)] if draft.cursors else []
        if chunks:
            self._runner.run(chunks)
        picks = self._picker(turns) if self._picker and turns else None
        return _Pass(turns, [generation.removals for generation, _ in turns], picks)

    def _finish_pass(self, done: _Pass) -> None:
        best, logits_of = (done.picks.wait(), done.picks.logits) if done.picks else (None, self._runner.logits)
        output = 0
        for (generation, draft), removals in zip(done.turns, done.removals, strict=True):
            if generation.removals == removals:
                with self._charged_to(generation):
                    self._verify(generation, draft, output, logits_of, best)
                    self._report(generation)
            output += len(draft.cursors)

    @contextmanager
    def _charged_to(self, generation: Generation) -> Iterator[None]:
        """Count the time spent in here against the request. Whatever goes wrong ends it, and no other."""
        started = time.thread_time()
        try:
            yield
        except Exception as error:
            self._events.append(failure(generation.request.id, error))
            self.remove(generation.request.id)
        seconds = time.thread_time() - started
        generation.constraint_seconds += seconds
        self._turn_seconds += (2 * seconds - self._turn_seconds) / 256  # a turn is in here to draft and to verify

    def _draft(self, generation: Generation, threshold: float, sequences: int) -> Draft:
        guide, most = generation.guide, DRAFT_ROWS // sequences
        draft = nothing = Draft([], [guide.cursor], [[]])
        if generation.forced:
            tokens = generation.forced[len(guide.tokens) : -1][:most]
            draft = Draft(tokens, [guide.cursor] * (len(tokens) + 1), [[]] * (len(tokens) + 1))
        elif self._drafter:
            draft = self._drafter.draft(guide, generation.tenant, generation.prompt_bytes, threshold, most)
        return (
            draft
            if self._scheduler.pool.grow(generation.pages, len(generation.tokens) + len(draft.tokens))
            else nothing
        )

    def _verify(
        self, generation: Generation, draft: Draft, first_output: int, logits_of: LogitsOf, best: list[list[int]] | None
    ) -> None:
        """Sample at each position in turn, for as long as that gives the draft's token."""
        guide, drafter = generation.guide, None if generation.forced else self._drafter
        for index, before in enumerate(draft.cursors):
            drafted = draft.tokens[index] if index < len(draft.tokens) else None
            if guide.over:  # the constraint allows only the empty text
                break
            taken = False
            if generation.scorer:
                generation.scorer.before(guide, logits_of(first_output + index, None))
            ranked = generation.sampler.ranked(guide, partial(logits_of, first_output + index))
            picked = best[first_output + index] if best else []
            for token in [generation.forced[len(guide.tokens)]] if generation.forced else chain(picked, ranked):
                taken = guide.offer(token, draft.cursors[index + 1] if token == drafted else None)
                if taken or guide.exhausted:
                    break
            if not taken and guide.escape():
                self._scheduler.restart(generation)
                generation.tokens[generation.prompt_length :] = guide.tokens
                return
            if generation.scorer:
                generation.scorer.after(guide)
            if guide.chose_to_end:
                break
            generation.take_latest()
            if drafter:
                drafter.learn(guide, generation.tenant, before, draft.guesses[index])
            if guide.tokens[-1] != drafted or generation.over:
                break
            generation.computed += 1
        generation.effort.drafted += len(draft.tokens)
        generation.effort.accepted += index
        if drafter:
            drafter.record_turn(index + 1, len(draft.cursors))

    def _report(self, generation: Generation) -> None:
        guide = generation.guide
        effort = generation.effort
        effort.first_token_seconds = effort.first_token_seconds or time.monotonic() - generation.arrived
        done = generation.result() if generation.over else None
        if generation.request.stream and (delta := generation.delta()):
            self._events.append(delta)
        if done:
            self._events.append(done)
            self.remove(generation.request.id)
        elif generation.constraint_seconds > _SECONDS_PER_REQUEST + _SECONDS_PER_TOKEN * len(guide.tokens):
            raise TooComplexError("following the constraint takes too long for each token")
