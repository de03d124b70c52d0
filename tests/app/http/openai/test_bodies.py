"""What the bodies of OpenAI's routes ask of the core, and what they refuse."""

import copy
import json
import random
import re

import pytest
from openai.types import completion_create_params, decision_create_params
from openai.types.chat import completion_create_params as chat_create_params
from openai.types.responses import response_create_params

from castwell.app.api.parsing import parse
from castwell.app.core.errors import ServiceError
from castwell.app.core.events import Answer, ReasoningDelta
from castwell.app.core.settings import Settings
from castwell.app.http.openai.chat import ChatRequest
from castwell.app.http.openai.completions import CompletionRequest
from castwell.app.http.openai.decisions import DecisionRequest
from castwell.app.http.openai.responses import ResponsesRequest
from castwell.grammars.constraint import Constraint
from castwell.models.chat.prompt import TextPrompt, TokenPrompt
from castwell.models.protocol import Stopping
from tests.app.http.openai.sdk_types import fields_of, unclassed
from tests.models.vision.tiny import image_part, noise
from tests.support import PERSON

HELLO = {"role": "user", "content": "Hello."}
SMALLEST = {
    ChatRequest: {"messages": [HELLO]},
    CompletionRequest: {"prompt": "Hello."},
    ResponsesRequest: {"input": "Hello."},
    DecisionRequest: {"input": "Hi", "questions": [{"type": "predicate", "instructions": "Kind?"}]},
}
SDK_TYPES = {
    ChatRequest: chat_create_params.CompletionCreateParamsStreaming,
    CompletionRequest: completion_create_params.CompletionCreateParamsStreaming,
    ResponsesRequest: response_create_params.ResponseCreateParamsStreaming,
    DecisionRequest: decision_create_params.DecisionCreateParams,
}
# A conversation's unknown fields are all ignored. These are the ones known to be harmless.
PART = "(content|output|instructions)"
IGNORED_IN_HISTORY = re.compile(
    r"\.messages\.(name|audio|tool_calls\.type)"
    r"|\.input\.(id|status|phase|name|namespace|async|caller|encrypted_content|(content|summary)\.type)"
    rf"|.*\.{PART}\.(prompt_cache_breakpoint|annotations|logprobs|detail|file_id)"
)


def request_for(body, **fields):
    text = json.dumps(SMALLEST[body] | fields).encode()
    return parse(text, 1, body)[0].to_request(Settings())


def refusal_of(body, **fields):
    with pytest.raises(ServiceError) as raised:
        request_for(body, **fields)
    return raised.value


@pytest.mark.parametrize("body", SDK_TYPES)
def test_all_that_the_sdk_can_send_is_classed(body):
    paths = set(unclassed(SDK_TYPES[body], body))
    if body is DecisionRequest:
        paths.remove(".input.call_id")
    assert not {path for path in paths if not IGNORED_IN_HISTORY.fullmatch(path)}


def test_a_field_that_is_not_classed_is_noticed(monkeypatch):
    monkeypatch.delitem(ChatRequest.foreign, "audio")
    assert ".audio" in unclassed(SDK_TYPES[ChatRequest], ChatRequest)
    assert ".tools.type=custom" not in unclassed(SDK_TYPES[ChatRequest], ChatRequest)
    assert ".tools.type=namespace" in unclassed(SDK_TYPES[ResponsesRequest], ChatRequest)


@pytest.mark.parametrize("body", SDK_TYPES)
def test_null_means_absent(body):
    assert not fields_of(body).keys() & body.foreign.keys()
    nulls = dict.fromkeys([*fields_of(body), *body.foreign, "unheard_of"]) | SMALLEST[body]
    assert request_for(body, **nulls) == request_for(body)


@pytest.mark.parametrize("body", [ChatRequest, CompletionRequest, ResponsesRequest])
@pytest.mark.parametrize(
    "fields",
    [
        {"modalities": ["text"], "echo": False, "best_of": 1, "suffix": "", "functions": []},
        {"typical_p": 1.0, "mirostat": 0, "mirostat_tau": 5, "cache_prompt": True, "grammar": ""},
        {"use_beam_search": False, "skip_special_tokens": True, "priority": 3, "vllm_xargs": {}},
        {"stop": "", "stop_token_ids": [], "logit_bias": [], "max_reasoning_tokens": -1},
        {"stop": [""], "reasoning": {"effort": None, "summary": "auto"}, "verbosity": "low"},
        {"stream_options": {"include_usage": None, "continuous_usage_stats": True}},
        {"structured_outputs": {"json": None, "disable_any_whitespace": True}},
        {"response_format": {"type": "text"}, "prediction": {"content": "x"}, "store": True},
    ],
)
def test_what_asks_for_nothing_changes_nothing(body, fields):
    assert request_for(body, **fields) == request_for(body)


def test_numbers_that_other_servers_give_a_meaning():
    assert request_for(CompletionRequest).budget.max_tokens == 16
    assert request_for(CompletionRequest, max_tokens=-1).budget.max_tokens is None
    assert request_for(ChatRequest, n_predict=2**53).budget.max_tokens == 2**30
    fields = {"top_p": 0, "repeat_penalty": 1.5, "logit_bias": [[5, False], [6, 2]]}
    sampling = request_for(ChatRequest, **fields).sampling
    assert (sampling.temperature, sampling.top_p, sampling.repetition_penalty) == (0, None, 1.5)
    assert sampling.logit_bias == {5: -100, 6: 2}
    fields = {"ignore_eos": True, "min_tokens": 20, "stop_token_ids": [7]}
    request = request_for(CompletionRequest, **fields)
    assert (request.stopping, request.budget.max_tokens) == (Stopping(True, 20, (7,)), 20)


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ([1, 2], [TokenPrompt([1, 2])]),
        ([[1], [2]], [TokenPrompt([1]), TokenPrompt([2])]),
        (["1", "2"], [TextPrompt("1"), TextPrompt("2")]),
    ],
)
def test_a_prompt_is_text_or_token_ids(prompt, expected):
    assert request_for(CompletionRequest, prompt=prompt).prompts == expected


def test_a_text_may_go_without_the_start_token():
    (prompt,) = request_for(CompletionRequest, add_special_tokens=False).prompts
    assert prompt == TextPrompt("Hello.", add_special_tokens=False)


@pytest.mark.parametrize("body", [ChatRequest, ResponsesRequest])
@pytest.mark.parametrize(
    ("fields", "tokens", "variables"),
    [
        ({"reasoning_effort": "none"}, 0, {"enable_thinking": False}),
        ({"reasoning": {"enabled": False}}, 0, {"enable_thinking": False}),
        ({"reasoning": {"effort": "minimal"}}, 256, {"reasoning_effort": "low"}),
        ({"reasoning_effort": "high", "max_tokens": 100}, 75, {"enable_thinking": True}),
        ({"reasoning_effort": "max", "thinking_token_budget": 9}, 9, {"reasoning_effort": "high"}),
        (
            {"reasoning_effort": "low", "chat_template_kwargs": {"enable_thinking": False}},
            1024,
            {"enable_thinking": False},
        ),
    ],
)
def test_an_effort_is_a_budget_and_tells_the_template(body, fields, tokens, variables):
    request = request_for(body, **fields)
    assert request.max_reasoning_tokens == tokens
    assert variables.items() <= request.prompts[0].template_options.items()


def test_a_seed_of_minus_one_is_none():
    body = {"messages": [{"role": "user", "content": "Hello"}]}
    requests = [ChatRequest(**body, seed=seed).to_request(Settings()) for seed in (-1, -2)]
    assert [request.sampling.seed for request in requests] == [None, -2]


ANY_OBJECT = {"type": "object", "description": "Give only what is asked."}
OLD_TAG = {
    "type": "structural_tag",
    "structures": [{"begin": "<a>", "schema": PERSON, "end": "</a>"}],
    "triggers": ["<a"],
}
NEW_TAG = {"type": "structural_tag", "format": {"type": "const_string", "value": "a"}}


@pytest.mark.parametrize(
    ("fields", "kind", "value"),
    [
        ({"response_format": {"type": "json_object", "schema": PERSON}}, "json", PERSON),
        ({"response_format": {"type": "json_schema", "schema": PERSON}}, "json", PERSON),
        ({"response_format": {"type": "json_object"}, "json_schema": PERSON}, "json", PERSON),
        ({"guided_json": PERSON, "structured_outputs": {"json": PERSON}}, "json", PERSON),
        ({"structured_outputs": {"json_object": True}}, "json", ANY_OBJECT),
        ({"response_format": {"type": "json_object"}}, "json", ANY_OBJECT),
        ({"grammar": '"a"'}, "grammar", "a"),
        ({"response_format": OLD_TAG}, "structural_tag", OLD_TAG),
        ({"response_format": NEW_TAG}, "structural_tag", NEW_TAG),
        (
            {"structured_outputs": {"structural_tag": json.dumps(NEW_TAG)}},
            "structural_tag",
            NEW_TAG,
        ),
    ],
)
def test_each_server_s_spellings_of_a_constraint(fields, kind, value):
    constraint = request_for(ChatRequest, **fields).constraint
    assert (constraint.kind, json.loads(constraint.source)) == (kind, value)


@pytest.mark.parametrize(("is_included", "expected"), [(True, "Hm."), (False, None)])
async def test_reasoning_may_be_left_out(is_included, expected):
    async def events():
        yield ReasoningDelta("Hm.")
        yield Answer(done=None, reasoning="Hm.", reasoning_tokens=2)

    body = ChatRequest(messages=[HELLO], include_reasoning=is_included)
    *deltas, answer = [event async for event in body.shown(events())]
    assert (bool(deltas), answer.reasoning, answer.reasoning_tokens) == (is_included, expected, 2)


def test_vllm_s_option_turns_extra_keys_off():
    options = {"json": PERSON, "disable_additional_properties": True}
    request = request_for(ChatRequest, structured_outputs=options, extra_keys=True)
    assert not request.constraint.extra_keys


SAVE = {"name": "save", "description": None, "parameters": PERSON, "strict": True}
GRAMMAR = {"syntax": "regex", "definition": "on|off"}
CHAT_TOOLS = {
    "tools": [
        {"type": "function", "function": SAVE},
        {
            "type": "custom",
            "custom": {"name": "fan", "format": {"type": "grammar", "grammar": GRAMMAR}},
        },
    ],
    "tool_choice": {
        "type": "allowed_tools",
        "allowed_tools": {
            "mode": "required",
            "tools": [{"type": "custom", "custom": {"name": "fan"}}],
        },
    },
    "messages": [
        {"role": "user", "content": [{"type": "text", "text": "Hello."}]},
        {
            "role": "assistant",
            "tool_calls": [
                {"id": "1", "function": {"name": "save", "arguments": ""}},
                {"id": "2", "type": "custom", "custom": {"name": "fan", "input": "on"}},
            ],
        },
        {"role": "tool", "tool_call_id": "1", "content": "Saved."},
        {"role": "tool", "tool_call_id": "2", "content": "Done."},
    ],
    "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": PERSON}},
}
RESPONSE_TOOLS = {
    "tools": [
        {"type": "function", **SAVE},
        {"type": "custom", "name": "fan", "format": {"type": "grammar", **GRAMMAR}},
    ],
    "tool_choice": {
        "type": "allowed_tools",
        "mode": "required",
        "tools": [{"type": "custom", "name": "fan"}],
    },
    "input": [
        {"role": "user", "content": [{"type": "input_text", "text": "Hello."}]},
        {"type": "reasoning", "id": "r", "summary": [], "encrypted_content": "x"},
        {"type": "function_call", "call_id": "1", "name": "save", "arguments": ""},
        {"type": "custom_tool_call", "call_id": "2", "name": "fan", "input": "on"},
        {"type": "function_call_output", "call_id": "1", "output": "Saved."},
        {"type": "custom_tool_call_output", "call_id": "2", "output": "Done."},
    ],
    "text": {"format": {"type": "json_schema", "name": "a", "schema": PERSON}, "verbosity": "low"},
}


def test_both_routes_ask_the_same_of_the_core():
    chat = request_for(ChatRequest, **CHAT_TOOLS)
    response = request_for(ResponsesRequest, **RESPONSE_TOOLS)
    assert (chat.method, chat.prompts) == (response.method, response.prompts)
    assert chat.constraint == response.constraint
    (fan,) = chat.method.callable_tools()
    assert (chat.method.choice, fan.grammar) == ("required", Constraint("regex", "on|off"))


def test_a_decision_reads_the_image_that_a_call_returned():
    image = {"type": "input_image", "image_url": image_part(noise(0))["image_url"]["url"]}
    result = {"type": "function_call_output", "call_id": "1", "output": [image]}
    assert len(request_for(DecisionRequest, input=[result]).prompts[0].images()) == 1


@pytest.mark.parametrize(
    ("body", "fields", "param", "words"),
    [
        (ChatRequest, {"modalities": ["text", "audio"]}, "modalities", "only text"),
        (ChatRequest, {"typical_p": 0.9}, "typical_p", "not supported"),
        (ChatRequest, {"max_tokens": 0}, "max_tokens", "at least 1"),
        (ChatRequest, {"confidence": True, "regex": "a"}, "confidence", "JSON Schema"),
        (ChatRequest, {"guided_json": PERSON, "json_schema": {}}, "json_schema", "not both"),
        (
            ChatRequest,
            {"response_format": {"type": "json_schema"}},
            "response_format.type",
            "needs",
        ),
        (ChatRequest, {"response_format": {"type": "json"}}, "response_format.type", "json_object"),
        (ChatRequest, {"tools": [{"function": {}}]}, "tools.0.function.name", "required"),
        (ChatRequest, {"tool_choice": "any"}, "tool_choice", "'none' or an object"),
        (CompletionRequest, {"prompt": [1, -1]}, "prompt.1", "greater than"),
        (CompletionRequest, {"prompt": ["a"] * 33}, "prompt", "at most 32"),
        (ResponsesRequest, {"previous_response_id": "a"}, "previous_response_id", "stored"),
        (ResponsesRequest, {"tools": [{"type": "web_search"}]}, "tools.0.type", "runs no tools"),
        (ResponsesRequest, {"input": [HELLO, {"id": "a"}]}, "input.1.type", "`store: false`"),
        (
            ResponsesRequest,
            {"input": [{"type": "item_reference", "id": "a"}]},
            "input.0.type",
            "`item_reference` is not supported: nothing is stored; send `store: false`",
        ),
        (
            ResponsesRequest,
            {"input": [{"role": "user", "content": [{"type": "input_file"}]}]},
            "input.0.content.0.type",
            "`/extract`",
        ),
        (DecisionRequest, {"input": [{"role": "user"}]}, "input.0.content", "required"),
    ],
)
def test_a_refusal_names_the_field_and_the_cause(body, fields, param, words):
    error = refusal_of(body, **fields)
    assert error.param == param
    assert words in error.message


def paths_in(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for step in value if isinstance(value, dict) else range(len(value)):
            yield from paths_in(value[step], (*path, step))


@pytest.mark.parametrize(
    ("body", "fields"),
    [
        (ChatRequest, CHAT_TOOLS | {"stop": ["a"]}),
        (ResponsesRequest, RESPONSE_TOOLS),
        (CompletionRequest, {"prompt": [[1, 2], [3]], "logit_bias": [[1, 2]]}),
        (DecisionRequest, SMALLEST[DecisionRequest] | {"input": RESPONSE_TOOLS["input"][2:]}),
    ],
)
def test_whatever_is_broken_the_error_names_a_place_beside_it(body, fields):
    rng = random.Random(0)
    refusals = []
    for *steps, last in list(paths_in(fields))[1:]:
        for wrong in rng.sample([None, -5, "?", [[]], {}, {"type": {}}], 3):
            broken = copy.deepcopy(fields)
            holder = broken
            for step in steps:
                holder = holder[step]
            holder[last] = wrong
            try:
                request_for(body, **broken)
            except ServiceError as error:
                refusals.append((error, broken))
    assert len(refusals) > 10
    for error, broken in refusals:
        *named, _ = error.param.split(".")
        assert tuple(named) in {tuple(map(str, path)) for path in paths_in(broken)}
        assert not re.search(r"\w\[|instance of|[a-z][A-Z]", error.message)
