"""Examples and tuning teach an extraction. So a request that has either is answered as one."""

import dataclasses

from msgspec.structs import replace

from castwell.app.core.errors import ServiceError
from castwell.app.core.extraction.plan import decode_schema
from castwell.app.core.learning.tuning import Tuning
from castwell.app.core.model import Model
from castwell.app.core.requests import CallTools, Extract, Request
from castwell.models.chat.prompt import ChatPrompt


def fitting_tuning(request: Request, model: Model) -> Tuning | None:
    """Return that of the request's adapter, if it was tuned for the request's schema."""
    constraint = request.constraint
    if model.tuning is None or constraint is None or constraint.kind != "json":
        return None
    return model.tuning if model.tuning.fits(decode_schema(constraint.source)) else None


def as_extraction(request: Request, tuning: Tuning | None) -> tuple[Request, Extract] | None:
    """Return None if nothing was taught, or if the request is more than a text to read."""
    if not (request.examples or tuning) or _asks_for_more(request):
        return None
    prompt = request.prompts[0]
    if isinstance(prompt, ChatPrompt) and not prompt.images():
        *earlier, last = prompt.conversation()
        if last["role"] == "user" and all(each["role"] == "system" for each in earlier):
            prompt = replace(prompt, messages=earlier, document=None, instructions=())
            sampling = replace(request.sampling, temperature=request.sampling.temperature or 0)
            request = dataclasses.replace(request, prompts=[prompt], sampling=sampling)
            return request, Extract(last["content"])
    if request.examples:
        message = "examples go with one message of the user's, and not with `raw` or images"
        raise ServiceError("invalid_request", message, "messages")
    return None


def _asks_for_more(request: Request) -> bool:
    method = request.method
    uses_tools = isinstance(method, CallTools) and bool(method.tools)
    return uses_tools or request.needs_tokens
