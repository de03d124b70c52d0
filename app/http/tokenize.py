"""`/tokenize` and `/detokenize`, with vLLM's bodies and llama.cpp's."""

from collections.abc import Callable

from castwell.app.core.requests import Request
from castwell.app.core.settings import Settings
from castwell.app.http.requests import HttpRequest
from castwell.models.protocol import Tokenize, Tokens


async def count_prompt_tokens(http: HttpRequest, translate: Callable[[Settings], Request]) -> int:
    """Return the `prompt_tokens` that the request which `translate` makes would have."""
    service = http.service
    prompt = await http.compute(lambda: service.shown_prompt(translate(service.settings)))
    return len((await _ask(http, Tokenize(prompt))).tokens)


async def _ask(http: HttpRequest, tokenize: Tokenize) -> Tokens:
    group = http.service.queue.admit(http.exchange.caller)
    http.hold(group)
    return await group.ask(tokenize, Tokens)
