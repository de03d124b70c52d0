"""A model that wants to write just what its template would render is let do so, byte for byte."""

import asyncio
import json
from functools import cache

import pytest
from transformers import PreTrainedTokenizerFast

from castwell.app.core.events import final_answer
from castwell.app.core.requests import Caller, CallTools, Request, Tool
from castwell.grammars.constraint import Constraint
from castwell.grammars.decoding.guide import Guide
from castwell.models.chat.prompt import ChatPrompt
from castwell.models.chat.renderer import Renderer
from castwell.models.protocol import (
    Check,
    Checked,
    Done,
    FindReasoning,
    ReasoningFound,
    Stats,
    Usage,
)
from tests import templates
from tests.models.synthetic import byte_level_tokenizer
from tests.support import record

QUESTION = {"role": "user", "content": "Why?"}
THOUGHT = "Let me see."
NOTE = record(
    text={"type": "string"},
    count={"type": "number"},
    Urgent={"type": "boolean"},
    owner={"type": ["string", "null"]},
    place=record(tags={"type": "array"}, city={"enum": ["Oslo", "Rome"]}),
)
TOOLS = [Tool("note", "Keep a note.", NOTE), Tool("note_all", "Keep all.", record())]
ARGUMENTS = {
    "text": 'Café <b> "7"\n\\n',
    "count": -1.5,
    "Urgent": True,
    "owner": None,
    "place": {"tags": ["a, b", 1, False, None, {}], "city": "Rome"},
}
CALLS = [("note", ARGUMENTS), ("note_all", {})]
NATIVE = ["XML_CALLS", "KEYS_AND_VALUES", "PYTHON_CALLS", "THOUGHT_CHANNEL", "CHANNELS"]


class ScriptedModel:
    """It plays the worker, and fails unless each request continues the script."""

    def __init__(self, tokenizer, compile_constraint, vocabulary, thinks=True):
        self.tokenizer = tokenizer
        self._compile = cache(compile_constraint)
        self._vocabulary = vocabulary
        self._options = {"enable_thinking": thinks}
        self.renderer = Renderer(tokenizer, 8192)

    def _render(self, messages, **options):
        tools = [tool.for_template() for tool in TOOLS]
        options |= self._options
        return self.tokenizer.apply_chat_template(messages, tools, tokenize=False, **options)

    def script_for(self, content="", calls=()):
        """Return what follows the prompt when the template renders this answer."""
        message = {"role": "assistant", "content": content}
        if self._options["enable_thinking"]:
            message[self.renderer.chat_format.reasoning_key] = THOUGHT
        if calls:
            message["tool_calls"] = [past_call(*call) for call in calls]
        prompt = self._render([QUESTION], add_generation_prompt=True)
        whole = self._render([QUESTION, message])
        assert whole.startswith(prompt)
        return whole.removeprefix(prompt).partition("<|im_end|>")[0]

    async def answer(self, service, worker, script, choice="auto", **fields):
        prompt = ChatPrompt([QUESTION], template_options=self._options)
        request = Request([prompt], method=CallTools(TOOLS, choice), **fields)
        (events,) = service.submit(Caller(), service.prepare(request)).answers
        answering = asyncio.create_task(final_answer(events))
        async with asyncio.TaskGroup() as tasks:
            playing = tasks.create_task(self._play(worker, script))
            await answering
            playing.cancel()
        return answering.result()

    async def _play(self, worker, script):
        while True:
            request_id, request = await worker.next_request()
            if isinstance(request, Check):
                worker.send(Checked(request_id, "llguidance", 1, []))
            elif isinstance(request, FindReasoning):
                opening = self.renderer.reasoning_opening(request.prompt)
                worker.send(ReasoningFound(request_id, opening, room=8000))
            else:
                assert script.startswith(request.prefill.text)
                text, stop = self._write(request, script.removeprefix(request.prefill.text))
                usage = Usage(10, 0, 1)
                worker.send(Done(request_id, text, "stop", None, usage, [], Stats(), stop))

    def _write(self, request, rest):
        if request.constraint is None:
            stop = min(filter(rest.__contains__, request.stop), key=rest.find, default=None)
            return (rest.partition(stop)[0] if stop else rest), stop
        if request.constraint.kind == "choice":
            options = json.loads(request.constraint.source)
            return max(filter(rest.startswith, options), key=len), None
        compiled = self._compile(request.constraint)
        prefill = request.prefill
        options = {"drops_space": prefill.allows_space, "is_nested": prefill.is_nested}
        guide = Guide(compiled, self._vocabulary, 999, **options)
        for token in self._vocabulary.encode(rest.encode()):
            if guide.is_finished:
                break
            assert guide.offer(token), guide.output.text
        return guide.output.converted().decode(), None


def small_tokenizer(template, *special_tokens):
    backend = byte_level_tokenizer(300)
    backend.add_special_tokens(list(special_tokens))
    return PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=template)


def past_call(name, arguments, call_id="call00000"):
    return {"type": "function", "id": call_id, "function": {"name": name, "arguments": arguments}}


@pytest.fixture(scope="module")
def model_with(compile_constraint, vocabulary):
    @cache
    def make(name):
        tokenizer = small_tokenizer(getattr(templates, name))
        return ScriptedModel(tokenizer, compile_constraint, vocabulary)

    return make


@pytest.mark.parametrize("name", NATIVE)
async def test_thoughts_calls_and_answers_are_as_the_template_has_them(
    start, worker, model_with, name
):
    model = model_with(name)
    worker.chat_format = model.renderer.chat_format
    service = await start()
    calls = CALLS[:1] if name == "CHANNELS" else CALLS
    constraint = Constraint("json", '{"type": "array"}')
    for choice, fields in [("auto", {}), ("required", {}), ("auto", {"constraint": constraint})]:
        script = model.script_for(calls=calls)
        answer = await model.answer(service, worker, script, choice, **fields)
        assert [(call.name, json.loads(call.arguments)) for call in answer.calls] == calls
        assert (answer.reasoning.strip(), answer.done.text) == (THOUGHT, "")

    for text, fields in [("Set it to=1.", {}), ("[1]", {"constraint": constraint})]:
        answer = await model.answer(service, worker, model.script_for(text), **fields)
        assert (answer.reasoning.strip(), answer.done.text, answer.calls) == (THOUGHT, text, [])


@pytest.mark.parametrize(
    ("name", "tags"),
    [
        ("THOUGHT_CHANNEL", '<|channel> <channel|> <|tool_call> <tool_call|> <|"|>'),
        ("CHANNELS", "<|start|> <|channel|> <|message|> <|end|>"),
    ],
)
def test_the_model_may_write_its_own_tags_and_no_other_special_tokens(name, tags):
    tokenizer = small_tokenizer(getattr(templates, name), *tags.split(), "<|think|>", "<|im_end|>")
    written = Renderer(tokenizer, 99).written_special_tokens
    assert set(tokenizer.convert_ids_to_tokens(written)) == set(tags.split())


def test_gemma_thinks_only_if_its_prompt_has_the_switch(model_with):
    renderer = model_with("THOUGHT_CHANNEL").renderer
    thinking = ChatPrompt([QUESTION], template_options={"enable_thinking": True})
    assert renderer.reasoning_opening(thinking) == "<|channel>thought\n"
    assert renderer.reasoning_opening(ChatPrompt([QUESTION])) is None


@pytest.mark.parametrize("name", ["THOUGHT_CHANNEL", "CHANNELS"])
async def test_a_free_answer_cannot_open_a_channel(start, worker, model_with, name):
    worker.chat_format = model_with(name).renderer.chat_format
    service = await start()
    (events,) = service.submit(Caller(), service.prepare(Request([ChatPrompt([QUESTION])]))).answers
    answering = asyncio.create_task(final_answer(events))
    request_id, _ = await worker.next_request()
    worker.send(ReasoningFound(request_id, None))
    writing = await worker.write("So.")
    assert any(word.startswith("<|channel") for word in writing.sampling.bad_words)
    assert (await answering).done.text == "So."


def test_text_before_a_past_call_is_a_thought_if_the_template_would_put_it_last():
    template = (
        "{{ tools }}{% for m in messages %}{{ m.tool_calls or m.content }}{% endfor %}"
        "{% for m in messages if m.tool_calls %}{{ m.content }}{% endfor %}"
    )
    said = {"role": "assistant", "content": "Wait.", "tool_calls": [past_call("note", {})]}
    (shown,) = Renderer(small_tokenizer(template), 99).chat_format.for_template([said])
    assert shown == said | {"content": "", "reasoning_content": "Wait."}


def test_gpt_oss_is_shown_each_past_call_with_its_own_result(model_with):
    calls = [past_call("note", {"n": number}, f"id{number}") for number in (1, 2)]
    said = {"role": "assistant", "content": "Wait.", "reasoning_content": THOUGHT}
    results = [{"role": "tool", "content": f"r{n}", "tool_call_id": f"id{n}"} for n in (2, 1)]
    prompt = ChatPrompt([QUESTION, said | {"tool_calls": calls}, *results])
    model = model_with("CHANNELS")
    text = model.tokenizer.decode(model.renderer.tokens(prompt))
    places = [text.index(piece) for piece in (THOUGHT, "Wait.", '"n": 1', "r1", '"n": 2', "r2")]
    assert places == sorted(places)


@pytest.mark.parametrize(
    ("tag", "markup"),
    [
        ("<|tool_call_start|>", '[f(a="TAG", b=None), f()]<|tool_call_end|>'),
        (
            "<tool_call>",
            '\n{"name": "f", "arguments": {"a": "TAG", "b": null}}\n</tool_call>'
            '\n<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>',
        ),
    ],
    ids=["lfm2", "smollm3"],
)
def test_past_calls_are_written_for_a_template_that_leaves_them_out(tag, markup):
    tokenizer = small_tokenizer(templates.UNSHOWN_CALLS, tag)
    calls = [past_call("f", {"a": tag, "b": None}), past_call("f", {})]
    prompt = ChatPrompt([QUESTION, {"role": "assistant", "content": "", "tool_calls": calls}])
    tokens = Renderer(tokenizer, 8192).tokens(prompt)
    assert f"assistant\n{tag}{markup.replace('TAG', tag)}<|im_end|>" in tokenizer.decode(tokens)
    assert tokens.count(tokenizer.convert_tokens_to_ids(tag)) == 1 + markup.count(tag)
