"""The caller begins the assistant's message, and the model writes the rest."""

import json
from functools import cache

import pytest

from castwell.app.core.errors import ServiceError
from castwell.app.core.requests import CallTools, Tool
from castwell.grammars.constraint import Constraint
from castwell.models.chat.prompt import BegunAnswer, ChatPrompt
from castwell.models.protocol import Budget, Sampling
from tests import templates
from tests.app.core.reciter import END, Reciter
from tests.support import record

QUESTION = {"role": "user", "content": "Ada, 10 December 1815."}
PERSON = record(name={"type": "string"}, born={"type": ["string", "null"], "format": "date"})
SCHEMA = Constraint("json", json.dumps(PERSON))
ADA = '{"name": "Ada", "born": "1815-12-10"}'


@cache
def model_with(name):
    return Reciter(getattr(templates, name))


@pytest.fixture
def go_on(recite):
    async def answer_of(begun, whole, name="UNSHOWN_CALLS", extras=None, tools=(), **fields):
        """`whole` is all that the model wants to have after the prompt."""
        model = model_with(name)
        options = {"enable_thinking": True}
        text = model.render([QUESTION], tools, add_generation_prompt=True, **options) + whole + END
        last = {"role": "assistant", "content": begun} | (extras or {})
        prompt = ChatPrompt([QUESTION, last], template_options=options)
        return await recite(model, text, prompt, continues_last_message=True, **fields)

    return answer_of


@pytest.mark.parametrize("begun", ["", "one, two,", "one, two, ", "one, tw"])
async def test_the_answer_is_the_rest(go_on, begun):
    answer = await go_on(begun, "one, two, three", stop=("two, t",) if begun else ())
    assert answer.done.text == "one, two, three".removeprefix(begun)


async def test_a_last_space_is_left_for_the_next_token_which_must_have_it(go_on):
    model = model_with("UNSHOWN_CALLS")
    answer = await go_on("one ", "ones", budget=Budget(3))
    assert model.tokenizer.decode(model.prompts[-1]).endswith("\none")
    assert "s" not in answer.done.text


async def test_a_special_tokens_name_stays_text(go_on):
    model = model_with("UNSHOWN_CALLS")
    assert (await go_on(f"a{END}", f"a{END}b")).done.text == "b"
    assert model.prompts[-1].count(model.tokenizer.convert_tokens_to_ids(END)) == 1


@pytest.mark.parametrize(
    ("name", "before"),
    [
        ("THINKING", "<think>\n</think>\n\n"),
        ("XML_CALLS", "\n</think>\n\n"),
        ("KEYS_AND_VALUES", "</think>"),
        ("THOUGHT_CHANNEL", "<|channel>thought\n<channel|>"),
        (
            "CHANNELS",
            "<|channel|>analysis<|message|><|end|><|start|>assistant<|channel|>final<|message|>",
        ),
    ],
)
async def test_a_model_that_reasons_has_thought_nothing(go_on, name, before):
    answer = await go_on("one,", before + "one, two", name)
    assert (answer.reasoning, answer.done.text) == (None, " two")


@pytest.mark.parametrize(
    ("begun", "extras", "reasoning", "text"),
    [
        ("<think>\nLet", None, " me see.\n", "So, yes."),
        ("", {"reasoning_content": "Let"}, " me see.\n", "So, yes."),
        ("<think>\nLet me see.\n</think>\n\nSo,", None, None, " yes."),
        ("So,", {"reasoning_content": "Let me see."}, None, " yes."),
    ],
)
async def test_the_caller_may_begin_or_write_the_thought(go_on, begun, extras, reasoning, text):
    whole = "<think>\nLet me see.\n</think>\n\nSo, yes."
    answer = await go_on(begun, whole, "THINKING", extras)
    assert (answer.reasoning, answer.done.text) == (reasoning, text)


def test_a_template_whose_answers_begin_with_a_space_gets_it():
    model = Reciter("{% for m in messages %}{{ ' ' * loop.index0 }}{{ m.content }}]{% endfor %}")
    tokens = model.renderer.tokens(ChatPrompt([QUESTION], begun=BegunAnswer("So")))
    assert model.tokenizer.decode(tokens).endswith("] So")


async def test_any_beginning_of_a_conforming_text_is_finished(go_on):
    for length in range(1, len(ADA) + 1):
        answer = await go_on(ADA[:length], ADA, constraint=SCHEMA)
        assert answer.done.text == ADA[length:]


@pytest.mark.parametrize("begun", ["{", '{"name": "Ada", "born": ', '{"name": "Ada", "born": "'])
async def test_values_are_still_converted(go_on, begun):
    answer = await go_on(begun, ADA.replace("1815-12-10", "10 December 1815"), constraint=SCHEMA)
    assert begun + answer.done.text == ADA


async def test_a_string_that_the_caller_opened_does_not_become_null(go_on):
    begun = '{"name": "Ada", "born": "'
    answer = await go_on(begun, begun + 'N/A"}', constraint=SCHEMA, budget=Budget(20, "close"))
    assert len(json.loads(begun + answer.done.text)["born"]) == len("1815-12-10")


async def test_closing_and_bans_count_from_the_seam(go_on):
    begun = '{"name": "Ada'
    fields = {"budget": Budget(16, "close"), "sampling": Sampling(bad_words=("Ada", "Love"))}
    answer = await go_on(begun, begun + ' Lovelace"', constraint=SCHEMA, **fields)
    assert json.loads(begun + answer.done.text)["name"].startswith("Ada Lovz")
    with pytest.raises(ServiceError, match="needs at least") as refusal:
        await go_on(begun, ADA, constraint=SCHEMA, budget=Budget(2))
    assert refusal.value.code == "max_tokens_too_small"


@pytest.mark.parametrize("begun", ["Answer:", "Answer: "])
async def test_words_that_lead_up_to_a_constrained_text_are_no_part_of_it(go_on, begun):
    assert (await go_on(begun, f"Answer: {ADA}", constraint=SCHEMA)).done.text == ADA
    choice = Constraint("choice", '["no", "yes"]')
    assert (await go_on(begun, "Answer: yes", constraint=choice)).done.text == "yes"


@pytest.mark.parametrize("begun", ["", "Here ", 'Here <p>{"name": '])
async def test_a_structural_tag_is_a_text_like_a_grammars(go_on, begun):
    structure = {"begin": "<p>", "schema": PERSON, "end": "</p>"}
    tag = {"type": "structural_tag", "structures": [structure], "triggers": ["<p"]}
    constraint = Constraint("structural_tag", json.dumps(tag))
    whole = f"Here <p>{ADA}</p> it is."
    answer = await go_on(begun, whole, constraint=constraint, describe_schema=True)
    assert begun + answer.done.text == whole


async def test_a_call_may_follow_the_text(go_on):
    tools = [Tool("f", "", {"properties": {}})]
    whole = "One moment.<issue_start>f<issue_comment>{}"
    answer = await go_on("One ", whole, "TAGGED_CALLS", tools=tools, method=CallTools(tools))
    assert (answer.done.text, [call.name for call in answer.calls]) == ("moment.", ["f"])


@pytest.mark.parametrize(
    ("begun", "fields", "param", "cause"),
    [
        ('{"nme":', {"constraint": SCHEMA}, "messages", "breaks the schema"),
        ("Here: {", {"constraint": SCHEMA}, "messages", "breaks the schema"),
        ("a", {"extras": {"role": "user"}}, "messages", "the assistant's"),
        ("a", {"extras": {"tool_calls": []}}, "messages", "tool calls"),
        ("a", {"constraint": Constraint("choice", '["a"]'), "score": True}, "score", "whole"),
    ],
)
async def test_what_cannot_be_continued_is_refused(go_on, begun, fields, param, cause):
    with pytest.raises(ServiceError, match=cause) as refusal:
        await go_on(begun, "", **fields)
    assert refusal.value.param == param
