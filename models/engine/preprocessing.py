"""Gets requests ready for the step loop: decodes, tokenises and compiles them on other threads."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple

from castwell.grammars import limits
from castwell.grammars.compile.cache import Entry, GrammarCache
from castwell.grammars.constraint import BudgetTooSmallError, Constraint
from castwell.grammars.decoding.bans import Bans
from castwell.grammars.decoding.closing import Plan
from castwell.grammars.decoding.compiled import Compiled
from castwell.grammars.decoding.ends import Ends
from castwell.grammars.decoding.guide import Guide
from castwell.grammars.vocabulary import Vocabulary
from castwell.models.chat.prompt import ChatPrompt, Prompt, TextPrompt, TokenPrompt
from castwell.models.chat.renderer import Renderer
from castwell.models.chat.splitting import Splitter
from castwell.models.engine.first_cursor import first_cursor
from castwell.models.engine.generation import Generation
from castwell.models.engine.groups import Encoding, Group, PreparedPrompt
from castwell.models.errors import RequestError
from castwell.models.grounding.grounder import Grounder
from castwell.models.protocol import (
    Budget,
    Check,
    Checked,
    Close,
    Command,
    Event,
    Failed,
    FindReasoning,
    Generate,
    Parts,
    ReasoningFound,
    Report,
    Sampling,
    Score,
    Split,
    Stats,
    Stopping,
    Submit,
    Tokenize,
    Tokens,
)
from castwell.models.sampling.sampler import BAN, Sampler
from castwell.models.vision.encoder import EncodedImage, ImageEncoder, Job

_GREEDY = Sampling(temperature=0)


class _Task(NamedTuple):
    """A request that is being got ready."""

    id: str
    group: Group
    arrived: float


class Preprocessor:
    def __init__(
        self,
        renderer: Renderer,
        vocabulary: Vocabulary,
        grammars: GrammarCache,
        defaults: Sampling,
        send: Callable[[list[Event]], None],
        image_encoder: ImageEncoder | None = None,
    ) -> None:
        self._image_encoder = image_encoder
        self._renderer = renderer
        self._vocabulary = vocabulary
        self._grammars = grammars
        self._defaults = defaults
        self._send = send
        self._groups: dict[str, Group] = {}
        # By tenant, so that one's long prompts hold up only its own.
        new_thread = partial(ThreadPoolExecutor, 1, "tokenise")
        self._threads = defaultdict[int, ThreadPoolExecutor](new_thread)
        self.ready: SimpleQueue[Generation | Close | None] = SimpleQueue()  # for the step loop

    def receive(self, command: Command) -> None:
        if isinstance(command, Close):
            if command.group in self._groups:  # unless none of its requests could be sent
                self._groups.pop(command.group).close()
            if command.unfinished:
                self.ready.put(command)
            return
        if command.group not in self._groups:
            self._groups[command.group] = Group(command.group, command.tenant, command.adapter)
        task = _Task(command.id, self._groups[command.group], time.monotonic())
        self._schedule(task, partial(self._begin, task, command))

    def close(self) -> None:
        for group in self._groups.values():
            group.close()
        if self._image_encoder:
            self._image_encoder.close()
        for thread in self._threads.values():
            thread.shutdown(cancel_futures=True)

    def is_wanted(self, generation: Generation) -> bool:
        """Whether the group of a generation that has just become ready is still open."""
        return generation.group in self._groups

    def _schedule(self, task: _Task, action: Callable[[], None]) -> None:
        self._threads[task.group.tenant].submit(self._attempt, task, action)

    def _attempt(self, task: _Task, action: Callable[[], None]) -> None:
        if task.group.is_closed:
            return
        try:
            action()
        except BaseException as error:  # even a library's panic, which the executor would hide
            if not task.group.is_closed:
                self._send([Failed.of(task.id, error)])

    def _then[T](self, task: _Task, future: Future[T], action: Callable[[T], None]) -> None:
        """Go on with the future's result, on the tenant's thread."""
        if future.done():
            action(future.result())
            return
        task.group.cancel_on_close(future)
        future.add_done_callback(lambda done: self._schedule(task, lambda: action(done.result())))

    def _begin(self, task: _Task, submit: Submit) -> None:
        request = task.group.unpacker.unpack(submit)
        if not isinstance(request, Check) and isinstance(request.prompt, TokenPrompt):
            param = "tokens" if isinstance(request, Tokenize) else "prompt"
            check = partial(self._check_ids, request.prompt.tokens, param)
            task.group.once(("ids", id(request.prompt)), check)
        match request:
            case Generate():
                self._begin_generating(task, request)
            case Score():
                self._with_images(task, request.prompt, partial(self._score, task, request))
            case FindReasoning():
                self._find_reasoning(task, request.prompt)
            case Split():
                splitter = Splitter(self._renderer, request.prompt, request.max_tokens)
                self._send([Parts(task.id, splitter.parts())])
            case Tokenize():
                self._with_images(task, request.prompt, partial(self._tokenize, task, request))
            case Check():
                compiling = self._grammars.get(request.constraint, task.group.tenant)
                self._then(task, compiling, partial(self._check, task, request.texts))

    def _tokenize(self, task: _Task, request: Tokenize, images: list[EncodedImage]) -> None:
        renderer = self._renderer
        prompt = request.prompt
        if request.is_literal and isinstance(prompt, TextPrompt):
            renderer.refuse_if_huge(prompt)
            tokens = renderer.literal_tokens(prompt.document, prompt.add_special_tokens)
        else:
            tokens = renderer.tokens(prompt, image_texts=[image.text for image in images])
        reply = Tokens(task.id, tokens, renderer.max_model_len)
        if request.with_pieces:
            reply.names = renderer.token_names(tokens)
            reply.text = renderer.decode(tokens)
            named = zip(tokens, reply.names, strict=True)
            reply.pieces = [
                self._vocabulary.tokens[token] or name.encode() for token, name in named
            ]
        self._send([reply])

    def _find_reasoning(self, task: _Task, prompt: ChatPrompt) -> None:
        renderer = self._renderer
        opening = renderer.reasoning_opening(prompt)
        if opening is None:
            self._send([ReasoningFound(task.id, None)])
            return
        empty_thought = renderer.chat_format.reasoning.closed(opening)

        def reply(images: list[EncodedImage]) -> None:
            taken = len(renderer.tokens(prompt, empty_thought, [image.text for image in images]))
            self._send([ReasoningFound(task.id, opening, renderer.max_model_len - taken)])

        self._with_images(task, prompt, reply)

    def _check(self, task: _Task, texts: list[str], entry: Entry) -> None:
        def reply(accepted: list[bool]) -> None:
            compiled = entry.compiled
            self._send([Checked(task.id, compiled.engine, compiled.min_tokens, accepted)])

        if texts:
            self._then(task, self._grammars.check(entry, texts, task.group.tenant), reply)
        else:
            reply([])

    def _with_images(
        self, task: _Task, prompt: Prompt, action: Callable[[list[EncodedImage]], None]
    ) -> None:
        group = task.group
        images = prompt.images()
        if not (images and self._image_encoder):  # without one, the renderer refuses images
            action([])
            return
        encoding = group.latest_encoding
        if encoding is None or encoding.prompt_id != id(prompt):
            check_fit = partial(self._check_fit, prompt)
            job = Job(group.tenant, prompt.cache_salt, images, check_fit, lambda: group.is_closed)
            encoding = Encoding(id(prompt), self._image_encoder.encode(job))
            group.latest_encoding = encoding
        self._then(task, encoding.images, action)

    def _check_fit(self, prompt: Prompt, image_texts: list[str]) -> None:
        length = len(self._renderer.tokens(prompt, image_texts=image_texts))
        if length >= self._renderer.max_model_len:
            raise self._renderer.too_long(f"at least {length:,} tokens with its images")

    def _begin_generating(self, task: _Task, request: Generate) -> None:
        """A fault in the constraint should not wait for the images."""
        stats = Stats()
        generate = partial(self._generate, task, request, stats)
        if request.constraint is None:
            self._with_images(task, request.prompt, generate)
            return
        compiling = self._compile(task.group, request.constraint)
        stats.grammar_was_cached = compiling.done()
        if request.prompt.images():
            self._then(task, compiling, lambda _: self._with_images(task, request.prompt, generate))
        else:
            generate([])

    def _compile(self, group: Group, constraint: Constraint) -> Future[Entry]:
        """The group keeps the result, which may be too large for the cache to keep."""
        return group.once(constraint, partial(self._grammars.get, constraint, group.tenant))

    def _generate(
        self, task: _Task, request: Generate, stats: Stats, images: list[EncodedImage]
    ) -> None:
        group = task.group
        bans = group.once(("bans", id(request.sampling)), partial(self._bans, request.sampling))
        prompt = self._prepare_prompt(group, request, images)
        budget, limit = self._max_tokens(prompt, request.budget)
        closing = request.budget.on_length == "close"
        ends = self._ends(request.stopping)
        is_begun = bool(request.begun_text)

        def start(compiled: Compiled | None, plan: Plan | None = None) -> None:
            cursor, mentions, given = first_cursor(group, request, prompt.tokenized, compiled, bans)
            try:
                guide = Guide(
                    compiled,
                    self._vocabulary,
                    budget,
                    closing,
                    bans,
                    # A space parts a constrained text from the words that lead up to it.
                    drops_space=request.prefill.allows_space or (is_begun and compiled is not None),
                    first_plan=plan,
                    start=cursor,
                    is_nested=request.prefill.is_nested,
                    continues_text=is_begun or not isinstance(request.prompt, ChatPrompt),
                    given=given,
                    ends=ends,
                )
            except BudgetTooSmallError as error:
                raise BudgetTooSmallError(f"{error}, and {limit}") from None
            generation = _generation(task, request, prompt, guide)
            if mentions and request.grounding:
                sampler = generation.sampler
                generation.grounder = Grounder(guide, sampler, mentions, request.grounding)
            generation.limit = limit
            generation.stats = stats
            self.ready.put(generation)

        def plan_and_start(entry: Entry) -> None:
            self._hold(group, entry.compiled)
            if not bans or entry.compiled.min_tokens > budget:
                start(entry.compiled)
                return
            find_plan = partial(self._grammars.first_plan, entry, bans, group.tenant)
            planning = group.once((request.constraint, bans), find_plan)
            self._then(task, planning, partial(start, entry.compiled))

        if request.constraint is None:
            start(None)
            return
        self._then(task, self._compile(group, request.constraint), plan_and_start)

    def _score(self, task: _Task, score: Score, images: list[EncodedImage]) -> None:
        report = Report(logprobs=0)
        request = Generate(score.prompt, sampling=_GREEDY, prefill=score.prefill, report=report)
        prompt = self._prepare_prompt(task.group, request, images)
        forced = self._forced_tokens(score, len(prompt.tokenized.tokens))
        guide = Guide(None, self._vocabulary, budget=len(forced))
        generation = _generation(task, request, prompt, guide)
        generation.forced = forced
        self.ready.put(generation)

    def _forced_tokens(self, score: Score, prompt_length: int) -> list[int]:
        data = score.text.encode()
        if self._renderer.may_fit(len(data)):
            if score.prefill.text:  # a tokenizer may put a space before a text that stands alone
                forced = list(self._vocabulary.encode_uncached(data))
            else:
                forced = self._renderer.literal_tokens(score.text)
            if score.ends or not forced:
                forced.append(self._vocabulary.end_tokens[0])
            if prompt_length + len(forced) <= self._renderer.max_model_len:
                return forced
        raise self._renderer.too_long(f"{prompt_length:,} tokens, and then a choice")

    def _prepare_prompt(
        self, group: Group, request: Generate, images: list[EncodedImage]
    ) -> PreparedPrompt:
        key = id(request.prompt), id(request.sampling), request.prefill.text
        if group.latest_prompt is None or group.latest_prompt.key != key:
            vocabulary = self._vocabulary
            texts = [image.text for image in images]
            prefill = request.prefill.text
            tokenized = self._renderer.tokenize(request.prompt, prefill, vocabulary, texts)
            sampler = Sampler(request.sampling, self._defaults, tokenized.tokens, vocabulary.size)
            placed = None
            if images and self._image_encoder:
                placed = self._image_encoder.place(images, tokenized.tokens)
            group.latest_prompt = PreparedPrompt(key, tokenized, sampler, placed)
        return group.latest_prompt

    def _max_tokens(self, prompt: PreparedPrompt, budget: Budget) -> tuple[int, str]:
        """Also say, in the caller's own numbers, what sets the limit."""
        length = len(prompt.tokenized.tokens)
        context = self._renderer.max_model_len
        available = context - length
        prompt_length = length - prompt.tokenized.prefill_tokens
        if prompt_length >= context:
            raise self._renderer.too_long(f"{prompt_length:,} tokens")
        taken = f"the context holds {context:,} tokens, and {length:,} were taken"
        if available < 1:
            message = f"the budget ended before the answer did: {taken}"
            raise RequestError("max_tokens_reached", message, "max_tokens")
        if budget.max_tokens is None or budget.max_tokens - budget.spent > available:
            return available, taken
        limit = f"`max_tokens` is {budget.max_tokens:,}"
        if budget.spent:
            limit += f", of which {budget.spent:,} went on earlier parts of the answer"
        return budget.max_tokens - budget.spent, limit

    def _check_ids(self, tokens: Iterable[int], param: str) -> None:
        size = self._vocabulary.size
        for token in tokens:
            if not 0 <= token < size:
                message = f"token {token} is not in the vocabulary, which has {size:,} tokens"
                raise RequestError("invalid_request", message, param)

    def _ends(self, stopping: Stopping) -> Ends:
        self._check_ids(stopping.stop_tokens, "stop_token_ids")
        return Ends(stopping.ignore_eos, stopping.min_new_tokens, frozenset(stopping.stop_tokens))

    def _bans(self, sampling: Sampling) -> Bans:
        self._check_ids(sampling.logit_bias, "logit_bias")
        banned = [token for token, bias in sampling.logit_bias.items() if bias <= BAN]
        return Bans(sampling.bad_words, banned)

    def _hold(self, group: Group, compiled: Compiled) -> None:
        """A request keeps its constraint when the cache drops it, so a tenant's are bounded."""
        if compiled.size < limits.LARGE_COMPILED_BYTES or compiled in group.large_constraints:
            return
        held: set[Compiled] = set()
        for other in list(self._groups.values()):
            if other.tenant == group.tenant:
                held |= other.large_constraints
        if held and compiled not in held:
            max_bytes = max(self._grammars.max_bytes, limits.COMPILED_BYTES)
            if compiled.size + sum(each.size for each in held) > max_bytes:
                message = f"other requests' constraints fill the {max_bytes >> 20} MiB set aside"
                raise RequestError("overloaded", message)
        group.large_constraints.add(compiled)


def _generation(task: _Task, request: Generate, prompt: PreparedPrompt, guide: Guide) -> Generation:
    return Generation(
        tokens=prompt.tokenized.tokens,
        tenant=task.group.tenant,
        adapter=task.group.adapter,
        group=task.group.id,
        cache_salt=request.prompt.cache_salt,
        images=prompt.images,
        id=task.id,
        prompt=prompt.tokenized,
        guide=guide,
        sampler=prompt.sampler.for_sample(request.sample),
        stop=request.stop,
        markup=request.markup,
        report=request.report,
        arrived=task.arrived,
        allowance=task.group.allowance,
    )
