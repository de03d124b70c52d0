"""Gets requests ready for the step loop: decoding, tokenising and compiling happen here, on other threads."""

import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple, TypeVar

from castwell.grammars import limits
from castwell.grammars.compile.cache import Entry, GrammarCache
from castwell.grammars.constraint import Constraint
from castwell.grammars.decoding.bans import Bans
from castwell.grammars.decoding.guide import Compiled, Guide, Plan
from castwell.grammars.vocabulary import Vocabulary
from castwell.models.chat.prompts import Prompter
from castwell.models.engine.group import Group, PreparedPrompt
from castwell.models.engine.sequence import Generation
from castwell.models.errors import RequestError, failure
from castwell.models.protocol import (
    Check,
    Checked,
    Close,
    Command,
    Effort,
    Event,
    Generate,
    Preview,
    Previewed,
    Reply,
    Sampling,
    Submit,
)
from castwell.models.sampling.logprobs import Scorer
from castwell.models.sampling.sampler import BAN, Sampler

T = TypeVar("T")


class _Task(NamedTuple):
    """A request that is being got ready."""

    id: str
    group: Group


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
        self._groups: dict[str, Group] = {}
        # By tenant, so that one's long prompts hold up only its own.
        self._threads = defaultdict[int, ThreadPoolExecutor](
            partial(ThreadPoolExecutor, 1, "tokenise")
        )
        self.ready: SimpleQueue[Generation | Close | None] = SimpleQueue()

    def receive(self, command: Command) -> None:
        if isinstance(command, Close):
            if command.group in self._groups:  # unless none of its requests could be sent
                self._groups.pop(command.group).close()
            if command.unfinished:
                self.ready.put(command)
            return
        if command.group not in self._groups:
            self._groups[command.group] = Group(command.group, command.tenant)
        task = _Task(command.id, self._groups[command.group])
        self._schedule(task, partial(self._begin, task, command))

    def close(self) -> None:
        for thread in self._threads.values():
            thread.shutdown(cancel_futures=True)

    def is_wanted(self, generation: Generation) -> bool:
        """Whether the group of a generation that has just become ready was not closed on the way."""
        return generation.group in self._groups

    def _schedule(self, task: _Task, action: Callable[[], None]) -> None:
        self._threads[task.group.tenant].submit(self._attempt, task, action)

    def _attempt(self, task: _Task, action: Callable[[], None]) -> None:
        if task.group.closed:
            return
        try:
            action()
        except (
            BaseException
        ) as error:  # even a library's panic: the executor would keep it to itself
            if not task.group.closed:
                self._reply(failure(task.id, error))

    def _reply(self, reply: Reply) -> None:
        self._send([reply])

    def _then(self, task: _Task, future: Future[T], action: Callable[[T], None]) -> None:
        """Go on with the future's result, on the tenant's thread."""
        if future.done():
            action(future.result())
            return
        task.group.cancel_on_close(future)
        future.add_done_callback(lambda done: self._schedule(task, lambda: action(done.result())))

    def _begin(self, task: _Task, submit: Submit) -> None:
        request = task.group.unpacker.unpack(submit)
        if isinstance(request, Check):
            compiling = self._grammars.get(request.constraint, request.tenant)
            self._then(task, compiling, partial(self._check, task, request))
        elif isinstance(request, Preview):
            self._reply(Previewed(request.id, self._prompter.reasoning_opening(request)))
        else:
            self._generate(task, request)

    def _check(self, task: _Task, request: Check, entry: Entry) -> None:
        def reply(accepted: list[bool]) -> None:
            self._reply(
                Checked(request.id, entry.compiled.engine, entry.compiled.min_tokens, accepted)
            )

        if request.texts:
            self._then(task, self._grammars.check(entry, request.texts, request.tenant), reply)
        else:
            reply([])

    def _generate(self, task: _Task, request: Generate) -> None:
        group = task.group
        arrived = time.monotonic()
        effort = Effort()
        bans = group.once(("bans", id(request.sampling)), partial(self._bans, request.sampling))
        prompt = self._prompt(group, request)
        forced = self._forced(request, prompt)
        room = self._prompter.context - len(prompt.tokens)
        budget = len(forced) if forced else min(request.max_tokens or room, room)

        def start(compiled: Compiled | None, first_plan: Plan | None) -> None:
            closing = request.on_length == "close"
            guide = Guide(
                compiled, self._vocabulary, budget, closing, bans, request.drops_space, first_plan
            )
            generation = Generation(
                tokens=prompt.tokens,
                tenant=request.tenant,
                group=group.id,
                request=request,
                allowance=group.allowance,
                arrived=arrived,
                effort=effort,
                prompt_length=len(prompt.tokens),
                prompt_bytes=prompt.data,
                guide=guide,
                sampler=prompt.sampler.for_sample(request.sample),
                scorer=self._scorer(request),
                forced=forced,
            )
            self.ready.put(generation)

        def plan_and_start(entry: Entry) -> None:
            self._hold(group, entry.compiled)
            if not bans or entry.compiled.min_tokens > budget:
                start(entry.compiled, None)
                return
            find_plan = partial(self._grammars.first_plan, entry, bans, request.tenant)
            planning = group.once((request.constraint, bans), find_plan)
            self._then(task, planning, partial(start, entry.compiled))

        if request.constraint is None:
            start(None, None)
        else:
            compiling = self._compiling(group, request.constraint)
            effort.grammar_was_cached = compiling.done()
            self._then(task, compiling, plan_and_start)

    def _compiling(self, group: Group, constraint: Constraint) -> Future[Entry]:
        """The group keeps the result, which may be too large for the cache to keep."""
        return group.once(constraint, partial(self._grammars.get, constraint, group.tenant))

    def _hold(self, group: Group, compiled: Compiled) -> None:
        """A request keeps its constraint alive when the cache has dropped it, so a tenant may hold only so much."""
        if compiled.size < limits.LARGE_COMPILED_BYTES or compiled in group.constraints:
            return
        groups = [other for other in list(self._groups.values()) if other.tenant == group.tenant]
        held = set[Compiled]().union(*(other.constraints for other in groups))
        most_bytes = max(self._grammars.most_bytes, limits.COMPILED_BYTES)
        if (
            held
            and sum(each.size for each in held | {compiled}) > most_bytes
            and compiled not in held
        ):
            raise RequestError(
                "overloaded",
                f"other requests' constraints fill the {most_bytes >> 20} MiB set aside",
            )
        group.constraints.add(compiled)

    def _bans(self, sampling: Sampling) -> Bans:
        size = self._vocabulary.size
        for token in sampling.logit_bias:
            if not 0 <= token < size:
                message = f"token {token} is not in the vocabulary, which has {size:,} tokens"
                raise RequestError("invalid_request", message, "logit_bias")
        return Bans(
            sampling.bad_words,
            (token for token, bias in sampling.logit_bias.items() if bias <= BAN),
        )

    def _prompt(self, group: Group, request: Generate) -> PreparedPrompt:
        shared = id(request.prompt), id(request.template_options), id(request.sampling)
        key = shared, request.prefill, request.max_tokens, request.up_to_context
        if group.latest_prompt is None or group.latest_prompt[0] != key:
            tokens = self._prompter.tokens(request)
            data = b"".join(self._vocabulary.tokens[token] or b"\0" for token in tokens)
            sampler = Sampler(request.sampling, self._defaults, tokens, self._vocabulary.size)
            group.latest_prompt = key, PreparedPrompt(tokens, data, sampler)
        return group.latest_prompt[1]

    def _forced(self, request: Generate, prompt: PreparedPrompt) -> list[int] | None:
        if request.force is None:
            return None
        if self._prompter.may_fit(len(request.force.encode())):
            forced = [*self._prompter.literal_tokens(request.force), self._vocabulary.ends[0]]
            if len(prompt.tokens) + len(forced) <= self._prompter.context:
                return forced
        raise RequestError(
            "context_length_exceeded", "the prompt and a choice do not fit in the context"
        )

    def _scorer(self, request: Generate) -> Scorer | None:
        if request.logprobs is None and not request.confidence:
            return None
        return Scorer(self._vocabulary, request.logprobs, request.confidence)
