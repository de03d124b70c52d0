"""Gets requests ready for the step loop: tokenising and compiling happen here, on other threads."""

import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import TypeVar

from grammars.cache import Entry, GrammarCache
from grammars.guide import Compiled, Guide
from grammars.vocabulary import Vocabulary
from models.errors import RequestError, failure
from models.generation import Generation
from models.messages import Abort, Check, Checked, Command, Effort, Event, Generate, Preview, Previewed, Reply, Sampling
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
        # By tenant, so that one's long prompts hold up only its own.
        self._threads = defaultdict[int, ThreadPoolExecutor](partial(ThreadPoolExecutor, 1, "tokenise"))
        self.ready: SimpleQueue[Generation | Abort | None] = SimpleQueue()

    def receive(self, command: Command) -> None:
        if isinstance(command, Abort):
            self._preparing.discard(command.id)
            self.ready.put(command)
            return
        self._preparing.add(command.id)
        self._threads[command.tenant].submit(self._attempt, command.id, self._begin, command)

    def close(self) -> None:
        for thread in self._threads.values():
            thread.shutdown(cancel_futures=True)

    def wanted(self, request_id: str) -> bool:
        """Whether a request that has just become ready was not aborted on the way."""
        wanted = request_id in self._preparing
        self._preparing.discard(request_id)
        return wanted

    def _attempt(self, request_id: str, action: Callable[..., None], *arguments: object) -> None:
        try:
            action(*arguments)
        except Exception as error:
            self._reply(failure(request_id, error))

    def _reply(self, reply: Reply) -> None:
        if self.wanted(reply.id):
            self._send([reply])

    def _then(self, request_id: str, future: Future[T], action: Callable[[T], None]) -> None:
        future.add_done_callback(lambda _: self._attempt(request_id, lambda: action(future.result())))

    def _begin(self, request: Generate | Check) -> None:
        if request.id not in self._preparing:  # it was aborted while it waited
            return
        if isinstance(request, Check):
            self._then(
                request.id, self._grammars.get(request.constraint, request.tenant), partial(self._check, request)
            )
            return
        if isinstance(request, Preview):
            self._reply(Previewed(request.id, self._prompter.reasoning_opening(request)))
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
            self._reply(Checked(request.id, entry.compiled.engine, entry.compiled.min_tokens, accepted))

        self._then(request.id, self._grammars.check(entry, request.texts, request.tenant), reply)
