"""Small chat templates, each with the ways of a family of models."""


def template(call, before_calls="", between="", after_calls="", prompt_ending="", check=""):
    tools = "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    separator = "{{ '' if loop.last else " + repr(between) + " }}"
    each_call = "{% for call in m.tool_calls %}" + call + separator + "{% endfor %}"
    calls = "{% if m.tool_calls %}" + before_calls + each_call + after_calls + "{% endif %}"
    message = "<|im_start|>{{ m.role }}\n{{ m.content }}" + calls + "<|im_end|>\n"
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
