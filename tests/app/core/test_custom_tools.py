"""Tools whose input is a text, tools that may not be called, and calls that went wrong."""

import json
from functools import cache

import pytest

from castwell.app.api.messages import Message
from castwell.app.core.errors import ServiceError
from castwell.app.core.requests import CallTools, Tool
from castwell.app.core.tools.prompts import show_tools
from castwell.grammars.constraint import Constraint
from castwell.models.chat.prompt import ChatPrompt
from castwell.models.protocol import Budget
from tests import templates
from tests.app.core.reciter import Reciter
from tests.support import record

QUESTION = {"role": "user", "content": "Go."}
CODE = "if a < b:\n\tprint(\"é\\n\", '}')\n😀"
GATE = Constraint("grammar", 'start: "GATE " ("UP" | "\\"DOWN\\"") "!"*', "lark")
TOOLS = [
    Tool.custom("run", "Run code."),
    Tool.custom("gate", "Move it.", GATE),
    Tool("note", "Keep a note.", record(text={"type": "string"})),
]
CALLS = [("run", {"input": CODE}), ("note", {"text": "a"}), ("gate", {"input": 'GATE "DOWN"!'})]
SEVERAL = ["TAGGED_CALLS", "LIST_OF_CALLS", "XML_CALLS", "KEYS_AND_VALUES", "PYTHON_CALLS"]
SEVERAL += ["THOUGHT_CHANNEL"]
SINGLE = ["ONE_BARE_CALL", "CHANNELS"]


@cache
def model_with(name):
    return Reciter(getattr(templates, name))


@pytest.fixture
def call(recite):
    async def answer_of(name, calls, calling=None, **fields):
        """The model wants to write these calls, just as its template would."""
        model = model_with(name)
        options = {"enable_thinking": True}
        message = {"role": "assistant", "content": ""}
        message[model.renderer.chat_format.reasoning_key] = "Hm."
        message["tool_calls"] = [
            {"id": f"call{index:05}", "function": {"name": name, "arguments": arguments}}
            for index, (name, arguments) in enumerate(calls)
        ]
        text = model.render([QUESTION, message], TOOLS, **options)
        prompt = ChatPrompt([QUESTION], template_options=options)
        return await recite(model, text, prompt, method=calling or CallTools(TOOLS), **fields)

    return answer_of


def written(answer):
    return [
        (call.name, {"input": call.arguments} if call.is_custom else json.loads(call.arguments))
        for call in answer.calls
    ]


@pytest.mark.parametrize("name", SEVERAL + SINGLE)
async def test_an_input_is_read_out_of_each_familys_markup(call, name):
    for calls in [CALLS] if name in SEVERAL else [CALLS[:1], CALLS[2:]]:
        answer = await call(name, calls)
        assert (written(answer), answer.done.finish_reason) == (calls, "stop")


@pytest.mark.parametrize("name", ["TAGGED_CALLS", "XML_CALLS"])
@pytest.mark.parametrize("wanted", ["GATE", 'GATE "DO', "dim"])
async def test_an_input_meets_its_grammar_whatever_the_model_wants(call, name, wanted):
    calling = CallTools(TOOLS, parallel=False)
    answer = await call(name, [("gate", {"input": wanted})], calling, budget=Budget(40, "close"))
    assert answer.calls[0].arguments.rstrip("!") in ("GATE UP", 'GATE "DOWN"')


@pytest.mark.parametrize("name", ["TAGGED_CALLS", "ONE_BARE_CALL"])
async def test_all_tools_are_shown_and_only_the_allowed_ones_called(call, name):
    calling = CallTools(TOOLS, parallel=False, allowed_names=frozenset(["gate"]))
    answer = await call(name, CALLS[1:2], calling, budget=Budget(99, "close"))
    assert (answer.done.text, [each.name for each in answer.calls]) == ("", ["gate"])
    model = model_with(name)
    assert "Keep a note." in model.tokenizer.decode(model.prompts[-1])


async def test_prompt_tokens_leave_out_what_the_server_wrote(call):
    answer = await call("TAGGED_CALLS", CALLS[:1], CallTools(TOOLS, "required"))
    renderer = model_with("TAGGED_CALLS").renderer
    prompt = show_tools(ChatPrompt([QUESTION]), CallTools(TOOLS), renderer.chat_format)
    assert answer.done.usage.prompt_tokens == len(renderer.tokens(prompt))


@pytest.mark.parametrize(
    ("calling", "param", "cause"),
    [
        (CallTools([*TOOLS, Tool("bad", "", {"type": "strng"})]), "tools", "the tool `bad`: "),
        (CallTools([Tool.custom("bad", "", Constraint("regex", "("))]), "tools", "tool `bad`: "),
        (CallTools(TOOLS + TOOLS[:1]), "tools", "two tools are named `run`"),
        (CallTools(TOOLS, allowed_names=frozenset("x")), "tool_choice", "names `x`"),
        (CallTools(TOOLS, "required", allowed_names=frozenset()), "tool_choice", "no tool"),
    ],
)
async def test_a_fault_names_its_tool(call, calling, param, cause):
    with pytest.raises(ServiceError, match=cause) as refusal:
        await call("TAGGED_CALLS", CALLS[:1], calling)
    assert refusal.value.param == param


ODD_ARGUMENTS = [
    ("", {}),
    (None, {}),
    ("null", {}),
    ('{"city": "Osl', {"city": "Osl"}),
    ('{"a": 1, "b', {"a": 1}),
    ("{city: Oslo}", {"input": "{city: Oslo}"}),
    ("[1, 2]", {"input": [1, 2]}),
    ({"city": "Oslo"}, {"city": "Oslo"}),
]


@pytest.mark.parametrize("name", [*SEVERAL, *SINGLE, "UNSHOWN_CALLS", "NO_SYSTEM_OR_TOOLS"])
def test_any_past_call_is_history(name):
    model = model_with(name)
    calls = [{"function": {"name": "f", "arguments": given}} for given, _ in ODD_ARGUMENTS]
    calls.append({"type": "custom", "custom": {"name": "f", "input": "ls -l"}})
    expected = [*(shown for _, shown in ODD_ARGUMENTS), {"input": "ls -l"}]
    for past, shown in zip(calls, expected, strict=True):
        message = Message(role="assistant", tool_calls=[past]).for_template()
        assert message["tool_calls"][0]["function"]["arguments"] == shown
        prompt = ChatPrompt([QUESTION, message, {"role": "tool", "content": "Done."}])
        prompt = show_tools(prompt, CallTools(TOOLS), model.renderer.chat_format)
        text = model.tokenizer.decode(model.renderer.tokens(prompt))
        assert "Done." in text
        assert all(value in text for value in shown.values() if isinstance(value, str))


def test_a_late_system_message_is_the_users_if_the_template_would_refuse_it():
    check = templates.refuse_if("m.role == 'system' and not loop.first")
    model = Reciter(templates.template("", check=check))
    system = {"role": "system", "content": "Be brief."}
    text = model.tokenizer.decode(model.renderer.tokens(ChatPrompt([system, QUESTION, system])))
    assert "system\nBe brief." in text
    assert "user\nGo.\n\nBe brief." in text
