"""One step of generation: schedule, draft, run one forward pass, then sample and verify."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain

from grammars.constraint import TooComplexError
from models.batch import Chunk, Runner
from models.drafting import Draft, Drafter
from models.errors import failure
from models.generation import Generation
from models.messages import Event, Load
from models.scheduler import Scheduler

# What one request's constraint may cost the loop that all requests share: some hundred times the usual.
_SECONDS_PER_REQUEST = 3.0
_SECONDS_PER_TOKEN = 0.003
_DRAFT_ROWS = 1024  # in one pass, which bounds the memory for logits

# Samples all of a pass's outputs at once, and gives the best few tokens of each.
Picker = Callable[[list[tuple[Generation, Draft]]], list[list[int]]]


class Stepper:
    def __init__(
        self, runner: Runner, scheduler: Scheduler[Generation], drafter: Drafter | None, picker: Picker | None = None
    ) -> None:
        self._runner, self._scheduler, self._drafter = runner, scheduler, drafter
        self._picker = picker
        self._generations: dict[str, Generation] = {}
        self._events: list[Event] = []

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
        for source, target in self._scheduler.admit():
            self._runner.copy_page(source, target)
        counts = self._scheduler.plan()
        sampled = sum(count == generation.pending for generation, count in counts.items())
        threshold = self._drafter.threshold(sampled) if self._drafter else 1.0
        turns: list[tuple[Generation, int, Draft]] = []
        chunks = []
        for generation, count in counts.items():
            with self._charged_to(generation):
                draft = (
                    self._draft(generation, threshold, sampled) if count == generation.pending else Draft([], [], [])
                )
                tokens = generation.tokens[generation.computed : generation.computed + count] + draft.tokens
                reads_all = generation.scorer is not None or generation.guide.loosely_masked
                wide = [reads_all or cursor.wide for cursor in draft.cursors]
                chunks.append(Chunk(tokens, generation.computed, generation.pages, wide))
                turns.append((generation, count, draft))
        if chunks:
            self._runner.run(chunks)
        sampling = [(generation, draft) for generation, _, draft in turns if draft.cursors]
        picks = self._picker(sampling) if self._picker and sampling else None
        output = 0
        for generation, count, draft in turns:
            self._scheduler.advance(generation, count)
            if draft.cursors:
                with self._charged_to(generation):
                    self._verify(generation, draft, output, picks)
                    self._report(generation)
            output += len(draft.cursors)
        events, self._events = self._events, []
        return events

    @contextmanager
    def _charged_to(self, generation: Generation) -> Iterator[None]:
        """Count the time spent in here against the request. Whatever goes wrong ends it, and no other."""
        started = time.thread_time()
        try:
            yield
        except Exception as error:
            self._events.append(failure(generation.request.id, error))
            self.remove(generation.request.id)
        generation.constraint_seconds += time.thread_time() - started

    def _draft(self, generation: Generation, threshold: float, sequences: int) -> Draft:
        guide, most = generation.guide, _DRAFT_ROWS // sequences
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

    def _verify(self, generation: Generation, draft: Draft, first_output: int, picks: list[list[int]] | None) -> None:
        """Sample at each position in turn, for as long as that gives the draft's token."""
        guide, drafter = generation.guide, None if generation.forced else self._drafter
        for index, before in enumerate(draft.cursors):
            drafted = draft.tokens[index] if index < len(draft.tokens) else None
            if guide.over:  # the constraint allows only the empty text
                break
            taken = False
            if generation.scorer:
                generation.scorer.before(guide, self._runner.logits(first_output + index, None))
            ranked = generation.sampler.ranked(guide, partial(self._runner.logits, first_output + index))
            picked = picks[first_output + index] if picks else []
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
