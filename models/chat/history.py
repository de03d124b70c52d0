"""Recasts a conversation for a template that would drop or refuse some of it."""

from collections.abc import Callable
from itertools import takewhile

from castwell.models.chat.prompt import Message, joined

REASONING_KEY = "reasoning_content"


def without_system_role(messages: list[Message]) -> list[Message]:
    """Make system messages the user's, each joined to a message of the user's beside it."""
    merged: list[Message] = []
    for message in messages:
        if message["role"] not in ("system", "user"):
            merged.append(message)
        elif merged and merged[-1]["role"] == "user":
            merged[-1] = joined(merged[-1], message) | {"role": "user"}
        else:
            merged.append(message | {"role": "user"})
    return merged


def with_one_system_message(messages: list[Message]) -> list[Message]:
    """Join those at the start, and make any later one the user's."""
    system = list(takewhile(lambda message: message["role"] == "system", messages))
    turns = messages[len(system) :]
    if any(message["role"] == "system" for message in turns):
        turns = without_system_role(turns)
    return [joined(*system), *turns] if system else turns


def with_reasoning_under(key: str, messages: list[Message]) -> list[Message]:
    return [
        message | {key: message[REASONING_KEY]} if REASONING_KEY in message else message
        for message in messages
    ]


def with_preambles_as_thoughts(messages: list[Message]) -> list[Message]:
    """A preamble is the text of a message that has calls."""
    recast = []
    for message in messages:
        if "tool_calls" in message and message["content"]:
            texts = (message.get(REASONING_KEY), message["content"])
            thought = "\n\n".join(filter(None, texts))
            recast.append(message | {"content": "", REASONING_KEY: thought})
        else:
            recast.append(message)
    return recast


def with_calls_in_content(
    messages: list[Message], markup: Callable[[list[Message]], str]
) -> list[Message]:
    shown = []
    for message in messages:
        if "tool_calls" not in message:
            shown.append(message)
            continue
        calls = markup(message["tool_calls"])
        if isinstance(message["content"], list):  # for a vision model
            shown.append(message | {"content": [*message["content"], _text_part(calls)]})
        else:
            shown.append(message | {"content": message["content"] + calls})
    return shown


def _text_part(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


def with_calls_apart(messages: list[Message]) -> list[Message]:
    """Give each call a message of its own, with its result next, as gpt-oss wants them."""
    recast = []
    index = 0
    while index < len(messages):
        message = messages[index]
        index += 1
        if "tool_calls" not in message:
            recast.append(message)
            continue
        results = list(takewhile(lambda each: each["role"] == "tool", messages[index:]))
        index += len(results)
        recast += _one_call_at_a_time(message, results)
    return recast


def _one_call_at_a_time(message: Message, results: list[Message]) -> list[Message]:
    calls = message["tool_calls"]
    places = {call.get("id"): place for place, call in enumerate(calls)}
    results = sorted(results, key=lambda result: places.get(result.get("tool_call_id"), 0))
    exchanges: list[Message] = []
    for call in calls:
        exchanges.append({"role": "assistant", "content": "", "tool_calls": [call]})
        if results and places.get(results[0].get("tool_call_id")) in (None, places[call.get("id")]):
            exchanges.append(results.pop(0))
    exchanges[0] = message | exchanges[0]
    return exchanges + results
