"""Gets requests ready for the step loop: tokenising and compiling happen here, on other threads."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import TypeVar

from grammars.cache import Entry, GrammarCache
from grammars.guide import Compiled, Guide
from grammars.vocabulary import Vocabulary
from models.errors import RequestError, failure
from models.generation import Generation
from models.messages import Abort, Check, Checked, Command, Effort, Event, Generate, Sampling
from models.prompts import Prompter
from models.sampling import BAN, Sampler
from models.scores import Scorer

T = TypeVar("T")


class Intake:
    def __init__(
        self,
        prompter: Prompter,
        vocabulary: Vocabulary,
        grammars: GrammarCache,
        defaults: Sampling,
        send: Callable[[list[Event]], None],
    ) -> None:
        self._prompter, self._vocabulary, self._grammars = prompter, vocabulary, grammars
        self._defaults, self._send = defaults, send
        self._preparing: set[str] = set()
        self.ready: SimpleQueue[Generation | Abort | None] = SimpleQueue()

    def receive(self, command: Command) -> None:
        if isinstance(command, Abort):
            self._preparing.discard(command.id)
            self.ready.put(command)
            return
        self._preparing.add(command.id)
        self._attempt(command.id, self._begin, command)

    def wanted(self, request_id: str) -> bool:
        """Whether a request that has just become ready was not aborted on the way."""
        wanted = request_id in self._preparing
        self._preparing.discard(request_id)
        return wanted

    def _attempt(self, request_id: str, action: Callable[..., None], *arguments: object) -> None:
        try:
            action(*arguments)
        except Exception as error:
            if self.wanted(request_id):
                self._send([failure(request_id, error)])

    def _then(self, request_id: str, future: Future[T], action: Callable[[T], None]) -> None:
        future.add_done_callback(lambda _: self._attempt(request_id, lambda: action(future.result())))

    def _begin(self, request: Generate | Check) -> None:
        if isinstance(request, Check):
            self._then(
                request.id, self._grammars.get(request.constraint, request.tenant), partial(self._check, request)
            )
            return
        if outside := [token for token in request.sampling.logit_bias if not 0 <= token < self._vocabulary.size]:
            message = f"token {outside[0]} is not in the vocabulary, which has {self._vocabulary.size:,} tokens"
            raise RequestError("invalid_request", message, "logit_bias")
        arrived, prompt = time.monotonic(), self._prompter.tokens(request)
        if request.constraint is None:
            self._start(request, prompt, None, arrived, Effort())
        else:
            compiling = self._grammars.get(request.constraint, request.tenant)
            effort = Effort(grammar_was_cached=compiling.done())
            self._then(
                request.id, compiling, lambda found: self._start(request, prompt, found.compiled, arrived, effort)
            )

    def _start(
        self, request: Generate, prompt: list[int], compiled: Compiled | None, arrived: float, effort: Effort
    ) -> None:
        vocabulary, sampling = self._vocabulary, request.sampling
        room = self._prompter.context - len(prompt)
        budget, forced = min(request.max_tokens or room, room), None
        if request.force is not None:
            forced = [*self._prompter.literal_tokens(request.force), vocabulary.ends[0]]
            if (budget := len(forced)) > room:
                raise RequestError("context_length_exceeded", "the prompt and a choice do not fit in the context")
        scored = request.logprobs is not None or request.confidence
        banned = frozenset(token for token, bias in sampling.logit_bias.items() if bias <= BAN)
        generation = Generation(
            tokens=prompt.copy(),
            tenant=request.tenant,
            request=request,
            arrived=arrived,
            effort=effort,
            prompt_length=len(prompt),
            prompt_bytes=b"".join(vocabulary.tokens[token] or b"\0" for token in prompt),
            guide=Guide(
                compiled,
                vocabulary,
                budget,
                request.on_length == "close",
                sampling.bad_words,
                banned,
                request.drops_space,
            ),
            sampler=Sampler(sampling, self._defaults, prompt, vocabulary.size),
            scorer=Scorer(vocabulary, request.logprobs, request.confidence) if scored else None,
            forced=forced,
        )
        self.ready.put(generation)

    def _check(self, request: Check, entry: Entry) -> None:
        def reply(accepted: list[bool]) -> None:
            if self.wanted(request.id):
                self._send([Checked(request.id, entry.compiled.engine, entry.compiled.min_tokens, accepted)])

        self._then(request.id, self._grammars.check(entry, request.texts, request.tenant), reply)
