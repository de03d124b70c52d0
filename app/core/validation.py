"""Samples an answer again while a validator of the operator's refuses it."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

import msgspec

from castwell.app.core.errors import ServiceError
from castwell.app.core.events import Answer, Events
from castwell.app.core.requests import Validate
from castwell.app.core.writer import AnswerWriter

_ATTEMPTS = 4
_MIN_RETRY_TEMPERATURE = 0.8


async def answer_validated(
    validate: Validate, write: Callable[[AnswerWriter], Events], writer: AnswerWriter
) -> Events:
    """A stream gets nothing until an attempt has passed, since text is never retracted."""
    sampling = writer.request.sampling
    temperature = max(sampling.temperature or 0, _MIN_RETRY_TEMPERATURE)
    retry = replace(
        writer.request, sampling=msgspec.structs.replace(sampling, temperature=temperature)
    )
    for attempt in range(1, _ATTEMPTS + 1):
        events = [event async for event in write(writer)]
        (answer,) = (event for event in events if isinstance(event, Answer))
        fault = await asyncio.to_thread(validate.find_fault, answer.done.text)
        if fault is None:
            for event in events:
                yield event
            return
        writer = AnswerWriter(writer.group, retry, writer.prompt, attempt, writer.chat_format)
    message = f"{validate.name} refused {_ATTEMPTS} answers, the last for {fault}"
    raise ServiceError("no_conforming_text", message)
