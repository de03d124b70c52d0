"""Small chat templates, each with the ways of a family of models."""


def template(
    call, before_calls="", between="", after_calls="", prompt_ending="", check="", thought=""
):
    tools = "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    separator = "{{ '' if loop.last else " + repr(between) + " }}"
    each_call = "{% for call in m.tool_calls %}" + call + separator + "{% endfor %}"
    calls = "{% if m.tool_calls %}" + before_calls + each_call + after_calls + "{% endif %}"
    content = thought + "{{ m.content }}" + calls
    message = "<|im_start|>{{ m.role }}\n" + content + "<|im_end|>\n"
    messages = "{% for m in messages %}" + check + message + "{% endfor %}"
    opening = "<|im_start|>assistant\n" + prompt_ending
    return tools + messages + "{% if add_generation_prompt %}" + opening + "{% endif %}"


def refuse_if(condition):
    return "{% if " + condition + " %}{{ raise_exception('refused') }}{% endif %}"


# Qwen3 and SmolLM3 think unless told not to.
THINKING = template(
    "<tool_call>\n{{ call.function | tojson }}\n</tool_call>",
    between="\n",
    prompt_ending="{% if enable_thinking is false or '/no_think' in messages[0].content %}"
    "<think>\n\n</think>\n\n{% endif %}",
)
# Llama 3
ONE_BARE_CALL = template(
    '{"name": "{{ call.function.name }}", "parameters": {{ call.function.arguments | tojson }}}',
    check=refuse_if("m.tool_calls and m.tool_calls[1:]"),
)
# Mistral's two. The second has special tokens of the test model's for tags.
LIST_OF_CALLS = template(
    refuse_if("call.id | length != 9")
    + '{{ (call.function | tojson)[:-1] }}, "id": "{{ call.id }}"}',
    before_calls="[CALLS][",
    between=", ",
    after_calls="]",
)
TAGGED_CALLS = template(
    refuse_if("call.id | length != 9")
    + "<issue_start>{{ call.function.name }}<issue_comment>{{ call.function.arguments | tojson }}"
)
# Gemma 2
NO_SYSTEM_OR_TOOLS = (
    "{% for m in messages %}"
    + refuse_if("m.role != loop.cycle('user', 'assistant')")
    + "{{ m.content }}|{% endfor %}"
)


def each_argument(text, between=""):
    separator = "{{ '' if loop.last else " + repr(between) + " }}"
    loop = "{% for key, value in call.function.arguments.items() %}"
    return loop + text + separator + "{% endfor %}"


def thinking(before, after, key="reasoning_content"):
    """Write a message's thought between two texts."""
    return f"{{{{ {before!r} ~ m.{key} ~ {after!r} if m.{key} }}}}"


NAME = "{{ call.function.name }}"
# Qwen3.5, which has Python's words at the top and JSON's within.
XML_CALLS = template(
    f"<tool_call>\n<function={NAME}>\n"
    + each_argument(
        "<parameter={{ key }}>\n"
        "{{ value | tojson if value is iterable and value is not string else value }}"
        "\n</parameter>\n"
    )
    + "</function>\n</tool_call>",
    between="\n",
    thought=thinking("<think>\n", "\n</think>\n\n"),
    prompt_ending="<think>\n",
)
# GLM-4.7
KEYS_AND_VALUES = template(
    f"<tool_call>{NAME}"
    + each_argument(
        "<arg_key>{{ key }}</arg_key>"
        "<arg_value>{{ value if value is string else value | tojson }}</arg_value>"
    )
    + "</tool_call>",
    thought=thinking("<think>", "</think>"),
    prompt_ending="<think>",
)
# LFM2.5
PYTHON_CALLS = template(
    NAME + "(" + each_argument("{{ key }}={{ '%r' | format(value) }}", between=", ") + ")",
    before_calls="<|tool_call_start|>[",
    between=", ",
    after_calls="]<|tool_call_end|>",
    thought=thinking("<think>", "</think>", key="thinking"),
    prompt_ending="<think>",
)
# Gemma 4
THOUGHT_CHANNEL = (
    "{% macro show(value) %}"
    """{% if value is string %}<|"|>{{ value }}<|"|>"""
    "{% elif value is mapping %}{{ '{' }}{% for key, item in value | dictsort %}"
    "{{ key }}:{{ show(item) }}{{ ',' if not loop.last }}{% endfor %}}"
    "{% elif value is iterable %}[{% for item in value %}"
    "{{ show(item) }}{{ ',' if not loop.last }}{% endfor %}]"
    "{% else %}{{ value | tojson }}{% endif %}{% endmacro %}"
    "{{ '<|think|>' if enable_thinking }}"
) + template(
    "<|tool_call>call:" + NAME + "{{ show(call.function.arguments) }}<tool_call|>",
    thought=thinking("<|channel>thought\n", "\n<channel|>"),
)
# gpt-oss, which shows only a message's first call.
CHANNELS = (
    "{{ tools | tojson }}{% for m in messages %}"
    + refuse_if("m.tool_calls and m.content and m.thinking")
    + thinking("<|start|>assistant<|channel|>analysis<|message|>", "<|end|>", key="thinking")
    + "<|start|>{{ m.role }}{% if m.tool_calls %}{% set call = m.tool_calls[0] %}"
    f" to=functions.{NAME}<|channel|>commentary json<|message|>"
    "{{ call.function.arguments | tojson }}<|im_end|>"
    "{% else %}{{ '<|channel|>final' if m.role == 'assistant' }}"
    "<|message|>{{ m.content }}<|im_end|>{% endif %}{% endfor %}"
    "{{ '<|start|>assistant' if add_generation_prompt }}"
)
# SmolLM3 and LFM2 show tools and results, but no calls.
UNSHOWN_CALLS = template("")
