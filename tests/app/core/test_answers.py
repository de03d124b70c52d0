"""What the core asks of a worker for each kind of request, and the events that it yields."""

import asyncio
import json
import math

import pytest

from castwell.app.core.errors import ServiceError
from castwell.app.core.events import Answer, ToolCall, final_answer
from castwell.app.core.requests import Caller, CallTools, Request, Tool, Validate
from castwell.grammars.constraint import Constraint
from castwell.models.chat.format import ChatFormat, ToolFormat
from castwell.models.chat.prompt import ChatPrompt
from castwell.models.protocol import (
    Budget,
    Checked,
    Done,
    ReasoningFound,
    Sampling,
    Stats,
    TokenScore,
    Usage,
)

PROMPT = ChatPrompt(document="Ada, 1815.")
BOOLEAN = Constraint("json", '{"type":"boolean"}')
TOOLS = [Tool("save", "", {"properties": {}}), Tool("send", "", {"properties": {}})]
HERMES = ToolFormat(
    "<tool_call>",
    '\n{"name": "',
    '",',
    ' "arguments":',
    " ",
    "}\n</tool_call>",
    "",
    '\n<tool_call>\n{"name": "',
)
BARE = ToolFormat('{"name":', ' "', '",', ' "parameters":', " ", "}", "", None)


def submit(service, prompt=PROMPT, **fields):
    """Return a task for each answer, which gives its events."""

    async def read(events):
        return [event async for event in events]

    prepared = service.prepare(Request([prompt], **fields))
    return [asyncio.create_task(read(each)) for each in service.submit(Caller(), prepared).answers]


async def compile_next(worker, min_tokens=1):
    request_id, _ = await worker.next_request()
    worker.send(Checked(request_id, "llguidance", min_tokens, []))


async def test_samples_share_a_prompt_that_shows_the_schema(start, worker):
    tasks = submit(await start(), samples=2, constraint=BOOLEAN, describe_schema=True)
    first = await worker.write("true")
    second = await worker.write("false")
    assert first.prompt is second.prompt
    assert first.sample != second.sample
    system, user = first.prompt.conversation()
    assert system["content"].endswith("\n\nAnswer in JSON (boolean).")
    assert (system["role"], user) == ("system", {"role": "user", "content": "Ada, 1815."})
    assert [(await task)[-1].done.text for task in tasks] == ["true", "false"]


async def test_reasoning_leaves_tokens_for_the_answer_and_becomes_its_prefill(start, worker):
    worker.chat_format = ChatFormat(may_reason=True)
    (task,) = submit(await start(), constraint=BOOLEAN, budget=Budget(20))
    request_id, _ = await worker.next_request()
    worker.send(ReasoningFound(request_id, "<think>\n", room=80))
    await compile_next(worker, min_tokens=13)

    thinking = await worker.write("Hm. ", tokens=5)
    assert thinking.constraint is None
    assert (thinking.budget.max_tokens, thinking.stop) == (7, ("</think>",))
    answering = await worker.write("true", tokens=2)
    assert answering.prefill.text == "<think>\nHm.\n</think>\n\n"
    assert (answering.constraint, answering.budget.spent) == (BOOLEAN, 5)
    (answer,) = await task
    assert (answer.reasoning, answer.reasoning_tokens) == ("Hm. ", 5)
    assert answer.done.usage.completion_tokens == 7


async def test_text_and_then_two_calls(start, worker):
    worker.chat_format = ChatFormat(HERMES)
    (task,) = submit(await start(), method=CallTools(TOOLS))
    for _ in TOOLS:
        await compile_next(worker)
    await worker.write("One moment.", tokens=3, stopped_by="<tool_call>")
    naming = await worker.write('send",')
    assert json.loads(naming.constraint.source) == ['save",', 'send",']
    await worker.write('{"a": 1}', tokens=4)
    await worker.write('\n<tool_call>\n{"name": "')
    await worker.write('save",')
    last = await worker.write("{}", tokens=2)
    await worker.write("")

    assert last.prefill.text == (
        'One moment.<tool_call>\n{"name": "send", "arguments": {"a": 1}}\n</tool_call>'
        '\n<tool_call>\n{"name": "save", "arguments":'
    )
    events = await task
    assert list(map(type, events)) == [ToolCall, ToolCall, Answer]
    answer = events[-1]
    calls = [(call.name, call.arguments) for call in answer.calls]
    assert calls == [("send", '{"a": 1}'), ("save", "{}")]
    assert (answer.done.text, answer.done.usage.completion_tokens) == ("One moment.", 9)


async def test_a_call_that_the_budget_cannot_hold_is_not_begun(start, worker):
    worker.chat_format = ChatFormat(HERMES)
    (task,) = submit(await start(), method=CallTools(TOOLS[:1]), budget=Budget(5, "close"))
    await compile_next(worker, min_tokens=3)
    await worker.write("One moment.", tokens=3, stopped_by="<tool_call>")
    (answer,) = await task
    assert (answer.calls, answer.done.finish_reason) == ([], "length")


async def test_a_repeated_call_ends_the_turn_unseen(start, worker):
    worker.chat_format = ChatFormat(HERMES)
    (task,) = submit(await start(), method=CallTools(TOOLS[:1], "required"))
    await compile_next(worker)
    await worker.write('{"a": 1, "b": 2}', tokens=9)
    await worker.write(HERMES.again)
    await worker.write('{"b":2,"a":1}', tokens=7)
    call, answer = await task
    assert answer.calls == [call]
    assert answer.done.usage.completion_tokens == 9


@pytest.mark.parametrize("choice", ["none", "auto"])
async def test_an_answer_that_begins_with_markup_is_written_again(start, worker, choice):
    worker.chat_format = ChatFormat(HERMES)
    (task,) = submit(await start(), method=CallTools(TOOLS[:1], choice))
    if choice == "auto":
        await compile_next(worker)
    first = await worker.write("\n", stopped_by="<tool_response>")
    assert {"<tool_call>", "<tool_response>"} <= set(first.stop)
    second = await worker.write("Seven.")
    assert (second.prefill.text, "<tool_call>" in second.sampling.bad_words) == ("", True)
    (answer,) = await task
    assert (answer.done.text, answer.calls) == ("Seven.", [])


async def test_without_a_tag_only_a_declared_tool_begins_a_call(start, worker):
    worker.chat_format = ChatFormat(BARE)
    (task,) = submit(await start(), method=CallTools(TOOLS))
    for _ in TOOLS:
        await compile_next(worker)
    opening = '{"name": "send", "parameters":'
    writing = await worker.write("", stopped_by=opening)
    assert opening in writing.stop
    assert not any(stop in 'She is {"name": "Ada", "parameters": 1}' for stop in writing.stop)
    assert (await worker.write("{}")).prefill.text == opening
    assert [call.name for call in (await task)[-1].calls] == ["send"]


async def score_next(worker, chance):
    request_id, request = await worker.next_request()
    scores = [TokenScore(request.text.encode(), math.log(chance), [])]
    worker.send(Done(request_id, "", "stop", None, Usage(10, 0, 1), [], Stats(), None, scores))
    return request


@pytest.mark.parametrize(
    ("arguments", "stands"),
    [('{"who": "Ada"}', True), ('{"who": "John Doe"}', False), ('{"loud": true}', False)],
)
async def test_a_doubtful_call_stands_only_if_the_text_has_its_values(
    start, worker, arguments, stands
):
    (task,) = submit(await start(), method=CallTools(TOOLS[:1], parallel=False))
    await compile_next(worker)
    await score_next(worker, 0.7)
    await worker.write(arguments)
    if not stands:
        assert (await worker.write("Who?")).prefill.text == ""
    answer = (await task)[-1]
    assert (len(answer.calls), answer.done.text) == ((1, "") if stands else (0, "Who?"))


async def test_uncalibrated_choices_get_their_shares(start, worker):
    choices = Constraint("choice", '["a", "b", "a"]')
    (task,) = submit(await start(), constraint=choices, score=True, calibrate=False)
    await compile_next(worker)
    for choice, chance in [("a", 0.1), ("b", 0.3)]:
        scoring = await score_next(worker, chance)
        assert (scoring.text, scoring.ends) == (choice, True)
    answer = (await task)[-1]
    assert (answer.done.text, answer.probabilities) == ("b", {"a": 0.25, "b": 0.75})


async def test_what_the_model_prefers_with_no_input_is_taken_off_and_remembered(start, worker):
    service = await start()
    choices = Constraint("choice", '["lost_card", "OTHER"]')
    for text, chances in [("It is gone.", [0.1, 0.3, 0.01, 0.5]), ("Stolen!", [0.1, 0.3])]:
        prompt = ChatPrompt(document=f"Classify this: {text}")
        (task,) = submit(service, prompt, constraint=choices)
        await compile_next(worker)
        asked = [await score_next(worker, chance) for chance in chances]
        assert [each.text for each in asked[:2]] == [" lost card", " other"]
        assert all(each.prompt.messages[0]["content"] == "Classify this: " for each in asked[2:])
        assert (await task)[-1].done.text == "lost_card"


async def test_a_refused_answer_is_sampled_again_warmer_until_attempts_run_out(start, worker):
    service = await start()
    validate = Validate("Picky", lambda text: f"saying {text}")
    request = Request([PROMPT], sampling=Sampling(temperature=0), method=validate)
    (events,) = service.submit(Caller(), service.prepare(request)).answers
    task = asyncio.create_task(final_answer(events))
    attempts = [await worker.write(text) for text in "abcd"]
    assert [attempt.sampling.temperature for attempt in attempts] == [0, 0.8, 0.8, 0.8]
    assert len({attempt.sample for attempt in attempts}) == 4
    with pytest.raises(ServiceError, match="Picky refused 4 answers, the last for saying d"):
        await task
