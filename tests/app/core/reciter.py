"""The core and the worker's own parts, around a model that wants to recite one text."""

import asyncio
from concurrent.futures import Future
from contextlib import closing
from functools import cache, partial
from queue import Empty

import numpy as np
from transformers import PreTrainedTokenizerFast

from castwell.app.core.requests import Caller, Request
from castwell.grammars.compile.cache import Entry
from castwell.grammars.decoding.closing import find_first_plan
from castwell.grammars.vocabulary import Vocabulary
from castwell.models.chat.renderer import Renderer
from castwell.models.engine.preprocessing import Preprocessor
from castwell.models.engine.verification import PassOutputs, verify
from castwell.models.packing import Packer
from castwell.models.protocol import Failed, Report, Sampling
from castwell.models.sampling.drafter import Drafter
from tests.models.synthetic import byte_level_tokenizer, compiler_for

END = "<|im_end|>"
_BACKEND = byte_level_tokenizer(300)
_BACKEND.add_special_tokens([END, "<|im_start|>"])
VOCABULARY = Vocabulary(_BACKEND.to_str(), 302, [_BACKEND.token_to_id(END)])
_SPELLINGS = [
    VOCABULARY.tokens[token] or _BACKEND.id_to_token(token).encode() for token in range(302)
]
_compile = cache(compiler_for(VOCABULARY))


def _done(work):
    future = Future()
    try:
        future.set_result(work())
    except Exception as error:
        future.set_exception(error)
    return future


class _Grammars:
    def get(self, constraint, tenant):
        return _done(lambda: Entry(None, _compile(constraint)))

    def first_plan(self, entry, bans, tenant):
        return _done(partial(find_first_plan, entry.compiled.form, VOCABULARY, bans))


class Reciter:
    """Off its text, or after it, it likes the letter z best."""

    def __init__(self, template, context=4000):
        self.tokenizer = PreTrainedTokenizerFast(tokenizer_object=_BACKEND, chat_template=template)
        self.renderer = Renderer(self.tokenizer, context)
        self.prompts = []  # the tokens of each request

    def render(self, messages, tools=(), **options):
        shown = [tool.for_template() for tool in tools] or None
        return self.tokenizer.apply_chat_template(messages, shown, tokenize=False, **options)

    async def events(self, service, worker, text, prompt, **fields):
        """`text` begins with the prompt. The events are those of a stream."""
        request = Request([prompt], report=Report(stream=True), **fields)
        group, (events,) = service.submit(Caller(), service.prepare(request))
        playing = asyncio.create_task(self._play(worker, text.encode()))
        try:
            return [event async for event in events]
        finally:
            playing.cancel()
            group.close()

    async def _play(self, worker, text):
        replies = []
        greedy = Sampling(temperature=0)
        parts = self.renderer, VOCABULARY, _Grammars(), greedy, replies.extend
        packer = Packer("group", 0, 0)
        with closing(Preprocessor(*parts)) as preprocessor:
            while True:
                preprocessor.receive(packer.pack(*await worker.next_request()))
                while not replies:
                    try:
                        generation = preprocessor.ready.get(timeout=0.001)
                    except Empty:
                        continue
                    self._generate(generation, text, replies)
                worker.send(*replies)
                replies.clear()

    def _generate(self, generation, text, replies):
        self.prompts.append(generation.tokens)
        drafter = Drafter(VOCABULARY, pass_rows=99)
        try:
            while True:
                draft = drafter.draft(generation.guide, 0, generation.prompt.data, 0.01, 8)
                logits = partial(_logits, text, generation.tokens.copy(), draft.tokens)
                was_rolled_back = verify(generation, draft, drafter, PassOutputs(logits), 0)
                replies += generation.events()
                if generation.is_finished:
                    return
                if was_rolled_back:
                    generation.follow_rollback()
        except Exception as error:
            replies.append(Failed.of(generation.id, error))


def _logits(text, tokens, draft, output, wanted):
    read = b"".join(_SPELLINGS[token] for token in tokens + draft[:output])
    rest = text[len(read) :] if text.startswith(read) else b""
    scores = [len(data) * rest.startswith(data) + (data == b"z") / 2 for data in _SPELLINGS]
    logits = np.array(scores, np.float32) * 40
    if rest.startswith(END.encode()):  # it does not care to spell the end token's name
        logits[VOCABULARY.encode(b"<")[0]] = 0
    return logits if wanted is None else logits[wanted]
