"""The ways of families of models, among which `template.py` finds a template's."""

from collections.abc import Iterator
from itertools import product

from msgspec.structs import replace

from castwell.grammars.constraint import JSON_WORDS, PYTHON_WORDS, ArgumentSyntax, Notation
from castwell.models.chat.format import ReasoningFormat, ToolFormat

_GEMMA_NOTATION = Notation(key_quote="", after_key=":", quote='<|"|>', comma=",")
_BARE = Notation(key_quote="", quote="", comma="")

# Qwen3.5, Qwen3-Coder, LFM3 and Nemotron 3
XML = ArgumentSyntax(
    ">\n",
    "</function>",
    replace(_BARE, before_key="<parameter=", after_key=">\n", after_value="\n</parameter>\n"),
)
# LFM2 and Olmo 3
PYTHON = ArgumentSyntax(
    "(", ")", Notation(key_quote="", after_key="=", quote="'", words=PYTHON_WORDS)
)
GEMMA = ArgumentSyntax("{", "}", _GEMMA_NOTATION, _GEMMA_NOTATION, sorts_keys=True)


def glm_syntax(line_break: str) -> ArgumentSyntax:
    """GLM-4.5 gives each tag a line, and its successors do not."""
    top = replace(
        _BARE,
        before_key="<arg_key>",
        after_key=f"</arg_key>{line_break}<arg_value>",
        after_value=f"</arg_value>{line_break}",
    )
    return ArgumentSyntax(line_break, "</tool_call>", top)


def argument_syntaxes() -> Iterator[ArgumentSyntax]:
    """Yield each family's, in the ways in which its templates differ."""
    double_quoted = replace(PYTHON, top=replace(PYTHON.top, quote='"'))
    families = (XML, glm_syntax("\n"), glm_syntax(""), PYTHON, double_quoted, GEMMA)
    python_notation = Notation(key_quote="'", quote="'", words=PYTHON_WORDS)
    for family, words in product(families, (JSON_WORDS, PYTHON_WORDS, ("true", "false", "None"))):
        for nested in (family.nested, replace(family.nested, words=words), python_notation):
            yield replace(family, top=replace(family.top, words=words), nested=nested)


LFM_CALLS = ToolFormat(
    marker="<|tool_call_start|>",
    before_name="[",
    after_name="",
    before_arguments="",
    gap="",
    closer="",
    ending="]<|tool_call_end|>",
    again=", ",
    argument_syntax=replace(PYTHON, top=replace(PYTHON.top, quote='"')),
)
HERMES_CALLS = ToolFormat(
    marker="<tool_call>",
    before_name='\n{"name": "',
    after_name='",',
    before_arguments=' "arguments":',
    gap=" ",
    closer="}\n</tool_call>",
    ending="",
    again='\n<tool_call>\n{"name": "',
)
# For templates that show tools but no calls, as LFM2's first and SmolLM3's do.
UNSHOWN_FORMATS = (LFM_CALLS, HERMES_CALLS)

GEMMA_REASONING = ReasoningFormat(
    opening="<|channel>thought\n",
    end="<channel|>",
    closing="\n<channel|>",
    switch="<|think|>",
    reserved=("<|channel>", "<channel|>"),
)

# gpt-oss writes each of a thought, an answer and a call as a message in a channel.
HARMONY_REASONING = ReasoningFormat(
    opening="<|channel|>analysis<|message|>",
    end="<|end|>",
    closing="<|end|><|start|>assistant",
    answer_header="<|channel|>final<|message|>",
    reserved=("<|start|>", "<|channel|>", "<|message|>", "<|end|>"),
)
HARMONY_CALLS = ToolFormat(
    marker=" to=",
    before_name="functions.",
    after_name="<|channel|>",
    before_arguments="commentary json<|message|>",
    gap="",
    closer="",
    ending="",
    again=None,
    headers=(" to=functions", "<|channel|>commentary"),
)
