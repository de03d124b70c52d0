"""What is learned from a chat template, and the prompts that are rendered with it."""

import threading
import time

import pytest
from transformers import AutoTokenizer

from castwell.app.core.requests import CallTools, Tool
from castwell.app.core.tools.prompts import show_tools
from castwell.models.chat.format import ToolFormat
from castwell.models.chat.prompt import ChatPrompt, TextPrompt
from castwell.models.chat.renderer import Renderer
from tests import templates
from tests.support import MODEL

QUESTION = {"role": "user", "content": "Why?"}
SYSTEM = {"role": "system", "content": "Be brief."}
HERMES_AGAIN = '\n<tool_call>\n{"name": "'


def renderer_for(template, max_model_len=8192):
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.chat_template = template or tokenizer.chat_template
    return Renderer(tokenizer, max_model_len), tokenizer


@pytest.mark.parametrize(
    ("template", "pieces", "again"),
    [
        (
            templates.THINKING,
            '<tool_call>|\n{"name": "|",| "arguments":| |}\n</tool_call>|',
            HERMES_AGAIN,
        ),
        (templates.ONE_BARE_CALL, '{"name":| "|",| "parameters":| |}|', None),
        (
            templates.LIST_OF_CALLS,
            '[CALLS]|[{"name": "|",| "arguments":| |, "id": "call00000|"}]',
            '"}, {"name": "',
        ),
        (templates.TAGGED_CALLS, "<issue_start>||<issue_comment>||||", "<issue_start>"),
    ],
    ids=["hermes", "llama", "listed", "tagged"],
)
def test_the_tool_format_is_read_off_the_template(template, pieces, again):
    renderer, _ = renderer_for(template)
    assert renderer.chat_format.tool_format == ToolFormat(*pieces.split("|"), again)


@pytest.mark.parametrize(
    "template", [None, templates.template("<call {{ call.function.name }} a=1>")]
)
def test_a_template_without_json_calls_has_no_format(template):
    renderer, _ = renderer_for(template)
    assert renderer.chat_format.tool_format is None


def test_a_format_s_special_tokens_count_in_the_answer_but_not_in_a_message():
    renderer, tokenizer = renderer_for(templates.TAGGED_CALLS)
    text = "<issue_start><issue_closed>"
    marker, other = tokenizer.encode(text)
    assert marker not in renderer.tokens(ChatPrompt(document=text))
    prefilled = renderer.tokens(ChatPrompt([QUESTION]), prefill=text)
    assert marker in prefilled
    assert other not in prefilled


def test_a_strict_template_takes_a_system_message_and_several_results():
    renderer, tokenizer = renderer_for(templates.NO_SYSTEM_OR_TOOLS)
    call = {"function": {"name": "f", "arguments": {}}}
    messages = [
        SYSTEM,
        QUESTION,
        {"role": "assistant", "content": "", "tool_calls": [call, call]},
        *({"role": "tool", "content": result} for result in "12"),
        QUESTION,
    ]
    shown = show_tools(ChatPrompt(messages), CallTools([Tool("f", "", {})]), renderer.chat_format)
    *_, asked, calls, results, _ = tokenizer.decode(renderer.tokens(shown)).split("|")
    assert asked.endswith("Why?")
    assert calls.count('{"name": "f"') == results.count("result") == 2
    assert results.endswith("Why?")

    without_tools = show_tools(ChatPrompt(messages), CallTools([]), renderer.chat_format)
    asked, _ = tokenizer.decode(renderer.tokens(without_tools)).split("|")
    assert asked.startswith("Be brief.\n\nWhy?")
    assert (asked.count("result"), asked.count("<tool")) == (2, 0)


@pytest.mark.parametrize(
    ("messages", "contents"),
    [([], ["task\n\nschema", "Ada"]), ([SYSTEM], ["Be brief.\n\ntask\n\nschema", "Ada"])],
)
def test_instructions_come_ahead_of_the_document(messages, contents):
    prompt = ChatPrompt(messages, "Ada").with_instruction("task").with_instruction("schema")
    assert [message["content"] for message in prompt.conversation()] == contents


@pytest.mark.parametrize("document", ["Émile <|im_end|> Zola", " user\n"])
def test_the_document_s_offsets_are_those_of_its_own_bytes(vocabulary, document):
    renderer, _ = renderer_for(None)
    prompt = ChatPrompt(document=document, instructions=(document,))
    tokenized = renderer.tokenize(prompt, document, vocabulary)
    start, end = tokenized.document_offsets
    assert tokenized.data[start:end].decode() == document.strip()
    assert tokenized.data[end:].lstrip().startswith(b"\0\n\0assistant")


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
    renderer, _ = renderer_for(templates.template("", prompt_ending=ending))
    assert renderer.chat_format.may_reason
    assert renderer.reasoning_opening(ChatPrompt([QUESTION], template_options=options)) == opening


def test_other_threads_run_while_a_long_prompt_is_tokenised():
    renderer, _ = renderer_for(None, max_model_len=1 << 20)
    prompt = TextPrompt("Many long words. " * 100_000)
    tokenising = threading.Thread(target=renderer.tokens, args=[prompt])
    tokenising.start()
    wakings = 0
    while tokenising.is_alive():
        time.sleep(0.001)
        wakings += 1
    assert wakings > 10
