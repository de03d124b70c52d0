"""What is learned from a chat template, and the prompts that are made with it."""

import threading
import time

import pytest
from transformers import AutoTokenizer

from castwell.app.core.tools import Tools, show_tools
from castwell.models.chat.prompts import Prompter
from castwell.models.protocol import Generate, ToolFormat
from tests import templates
from tests.support import MODEL

QUESTION = {"role": "user", "content": "Why?"}


def prompter_for(template, context=8192):
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.chat_template = template or tokenizer.chat_template
    return Prompter(tokenizer, context), tokenizer


@pytest.mark.parametrize(
    ("template", "pieces"),
    [
        (
            templates.THINKING,
            '<tool_call>|\n{"name": "|",| "arguments":| |}\n</tool_call>||\n<tool_call>\n{"name": "',
        ),
        (templates.ONE_BARE_CALL, '{"name":| "|",| "parameters":| |}|'),
        (
            templates.LIST_OF_CALLS,
            '[CALLS]|[{"name": "|",| "arguments":| |, "id": "call00000|"}]|"}, {"name": "',
        ),
        (templates.TAGGED_CALLS, "<issue_start>||<issue_comment>|||||<issue_start>"),
    ],
    ids=["hermes", "llama", "listed", "tagged"],
)
def test_the_tool_format_is_read_off_the_template(template, pieces):
    assert prompter_for(template)[0].habits.tool_format == ToolFormat(
        *[*pieces.split("|"), None][:8]
    )


@pytest.mark.parametrize(
    "template", [None, templates.template("<call {{ call.function.name }} a=1>")]
)
def test_a_template_without_json_calls_has_no_format(template):
    assert prompter_for(template)[0].habits.tool_format is None


def test_a_format_s_special_tokens_count_in_the_answer_but_not_in_a_message():
    prompter, tokenizer = prompter_for(templates.TAGGED_CALLS)
    text = "<issue_start><issue_closed>"
    marker, other = tokenizer.encode(text)
    assert marker not in prompter.tokens(Generate("", [{"role": "user", "content": text}]))
    assert {marker, other} & set(prompter.tokens(Generate("", [QUESTION], prefill=text))) == {
        marker
    }


def test_a_strict_template_takes_a_system_message_and_several_results():
    prompter, tokenizer = prompter_for(templates.NO_SYSTEM_OR_TOOLS)
    call = {"function": {"name": "f", "arguments": {}}}
    messages = [
        {"role": "system", "content": "Be brief."},
        QUESTION,
        {"role": "assistant", "content": "", "tool_calls": [call, call]},
        *({"role": "tool", "content": result} for result in "12"),
        QUESTION,
    ]
    shown, _ = show_tools(messages, Tools([]), prompter.habits)
    first, calls, results, _ = tokenizer.decode(prompter.tokens(Generate("", shown))).split("|")
    assert (first, calls.count("<tool_call>"), results.count("<tool_response>")) == (
        "Be brief.\n\nWhy?",
        2,
        2,
    )
    assert results.endswith("Why?")


@pytest.mark.parametrize(
    ("ending", "options", "opening"),
    [
        ("<think>\n", {}, ""),
        ("{{ '<think>' if thinking else '</think>' }}", {}, None),
        ("{{ '<think>' if thinking else '</think>' }}", {"thinking": True}, ""),
        ("Use <think></think>.{{ '</think>' if enable_thinking is false }}", {}, "<think>\n"),
        ("Use <think></think>.", {}, None),
    ],
)
def test_the_rendered_prompt_decides_whether_the_model_reasons(ending, options, opening):
    prompter, _ = prompter_for(templates.template("", prompt_ending=ending))
    assert prompter.habits.may_reason
    assert prompter.reasoning_opening(Generate("", [QUESTION], template_options=options)) == opening


def test_other_threads_run_while_a_long_prompt_is_tokenised():
    prompter, _ = prompter_for(None, context=1 << 20)
    tokenising = threading.Thread(
        target=prompter.tokens, args=[Generate("", "Many long words. " * 100_000)]
    )
    tokenising.start()
    turns = 0
    while tokenising.is_alive():
        time.sleep(0.001)
        turns += 1
    assert turns > 10
