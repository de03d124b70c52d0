"""`truncation: "auto"`: drops a conversation's oldest turns until it fits the context."""

from contextlib import closing
from dataclasses import replace

import msgspec

from castwell.app.core.errors import ServiceError
from castwell.app.core.queue import Group
from castwell.app.core.requests import Request
from castwell.app.http.requests import HttpRequest
from castwell.models.chat.prompt import ChatPrompt
from castwell.models.protocol import Tokenize, Tokens

_ANSWER_SHARE = 4  # a quarter of the context is left for the answer, or `max_tokens` if less


async def truncated(http: HttpRequest, request: Request) -> Request:
    """A turn begins with a user's message. The last turn stays, and so do system messages."""
    (prompt,) = request.prompts
    if not isinstance(prompt, ChatPrompt):
        raise TypeError("only a chat has turns")
    messages = prompt.messages
    user_indexes = [index for index, each in enumerate(messages) if each["role"] == "user"]
    starts = [0, *user_indexes[1:]]

    def without_turns(count: int) -> Request:
        start = starts[count]
        kept = [each for each in messages[:start] if each["role"] == "system"] + messages[start:]
        return replace(request, prompts=[msgspec.structs.replace(prompt, messages=kept)])

    # A binary search, which first tries what is usual: that nothing need go.
    fewest = 0
    most = len(starts) - 1
    count = 0
    with closing(http.service.queue.admit(http.exchange.caller)) as group:
        while fewest < most:
            if await _fits(http, group, without_turns(count)):
                most = count
            else:
                fewest = count + 1
            count = (fewest + most) // 2
    return without_turns(fewest)


async def _fits(http: HttpRequest, group: Group, request: Request) -> bool:
    prompt = await http.compute(lambda: http.service.shown_prompt(request))
    try:
        counted = await group.ask(Tokenize(prompt), Tokens)
    except ServiceError as error:
        if error.code == "context_length_exceeded":
            return False
        raise
    room = counted.max_model_len // _ANSWER_SHARE
    room = min(room, request.budget.max_tokens or room)
    return len(counted.tokens) + room <= counted.max_model_len
