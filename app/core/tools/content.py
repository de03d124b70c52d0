"""Writes the text of an answer in a conversation with tools, and keeps their markup out of it."""

from collections.abc import AsyncIterator

from castwell.app.core.events import Events
from castwell.app.core.requests import CallTools
from castwell.app.core.tools.prompts import DESCRIBED_FORMAT
from castwell.app.core.writer import AnswerWriter
from castwell.models.chat.format import ToolFormat
from castwell.models.protocol import Delta

# Hermes's, which many models know whatever their template.
_TAGS = ("<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>")


def call_starts(tool_format: ToolFormat, names: list[str]) -> tuple[str, ...]:
    """Return the texts that show a call to have begun: a tag, or else one for each tool."""
    if tool_format.headers:  # it cannot begin within a text
        return ()
    if tool_format.has_tag:
        return (tool_format.marker,)
    return tuple(tool_format.opening(name) + tool_format.before_arguments for name in names)


async def write_content(
    writer: AnswerWriter, starts: tuple[str, ...], may_call: bool
) -> AsyncIterator[Delta]:
    """The text ends where markup begins. If that would leave no answer, the markup is banned."""
    if writer.request.constraint:  # then the caller has said what the text may hold
        async for delta in writer.write_text():
            yield delta
        return

    markup = tuple(dict.fromkeys((*starts, *_TAGS)))
    checkpoint = writer.checkpoint()
    held = []  # nothing but white space
    async for delta in writer.write_text(also_stop_at=markup):
        held.append(delta)
        if delta.text.strip():
            while held:
                yield held.pop(0)

    stopped_by = writer.latest.stopped_by
    is_call = may_call and stopped_by in starts
    if is_call or stopped_by not in markup or writer.latest.text.strip():
        for delta in held:
            yield delta
        return
    writer.take_back(checkpoint)
    # With only the tags banned, the model would misspell one.
    async for delta in writer.write_text(also_ban=("<", *markup)):
        yield delta


async def answer_without_calls(calling: CallTools, writer: AnswerWriter) -> Events:
    async for thought in writer.reason():
        yield thought
    tool_format = writer.chat_format.tool_format or DESCRIBED_FORMAT
    starts = call_starts(tool_format, [tool.name for tool in calling.tools])
    async for delta in write_content(writer, starts, may_call=False):
        yield delta
    yield writer.finish(writer.latest)
