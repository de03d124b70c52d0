"""Builds a Responses API reply from the core's events, and names each change for a stream."""

import uuid
from collections.abc import Iterator

from castwell.app.api.replies import Json
from castwell.app.core.events import Answer, ArgumentsDelta, Event, ReasoningDelta, ToolCall
from castwell.models.protocol import Delta

# Each is a stream event's type, less `response.`, and its fields. The fields refer to parts of the
# reply, so they must be encoded before the next change is asked for.
Changes = Iterator[tuple[str, Json]]

_PART_TYPES = {"message": "output_text", "reasoning": "reasoning_text"}


class ResponseBuilder:
    def __init__(self, response: Json) -> None:
        self.response = response
        self._open_type: str | None = None  # that of the last item, until it is complete

    def add(self, event: Event) -> Changes:
        match event:
            case Delta():
                yield from self._add_text("message", event.text)
            case ReasoningDelta():
                yield from self._add_text("reasoning", event.text)
            case ToolCall():
                call = {"call_id": event.id, "name": event.name, "arguments": ""}
                yield from self._begin_item("function_call", call)
            case ArgumentsDelta():
                self._item["arguments"] += event.text
                yield "function_call_arguments.delta", {**self._location, "delta": event.text}
            case Answer():
                yield from self._finish(event)

    @property
    def _item(self) -> Json:
        item: Json = self.response["output"][-1]
        return item

    @property
    def _index(self) -> int:
        return len(self.response["output"]) - 1

    @property
    def _location(self) -> Json:
        return {"item_id": self._item["id"], "output_index": self._index, "content_index": 0}

    def _add_text(self, item_type: str, text: str) -> Changes:
        part_type = _PART_TYPES[item_type]
        if self._open_type != item_type:
            fields: Json = {"role": "assistant"} if item_type == "message" else {"summary": []}
            yield from self._begin_item(item_type, {"content": [], **fields})
            part = {"type": part_type, "text": "", "annotations": []}
            self._item["content"].append(part)
            yield "content_part.added", {**self._location, "part": part}
        self._item["content"][0]["text"] += text
        yield f"{part_type}.delta", {**self._location, "delta": text, "logprobs": []}

    def _begin_item(self, item_type: str, fields: Json) -> Changes:
        yield from self._end_item()
        item = {"type": item_type, "id": f"item_{uuid.uuid4().hex}", "status": "in_progress"}
        self.response["output"].append(item | fields)
        self._open_type = item_type
        yield "output_item.added", {"output_index": self._index, "item": self._item}

    def _end_item(self) -> Changes:
        if self._open_type is None:
            return
        item = self._item
        if self._open_type == "function_call":
            call = {"name": item["name"], "arguments": item["arguments"]}
            yield "function_call_arguments.done", self._location | call
        else:
            (part,) = item["content"]
            yield f"{part['type']}.done", {**self._location, "text": part["text"], "logprobs": []}
            yield "content_part.done", {**self._location, "part": part}
        item["status"] = "completed"
        self._open_type = None
        yield "output_item.done", {"output_index": self._index, "item": item}

    def _finish(self, answer: Answer) -> Changes:
        if not (answer.calls or answer.done.text):
            yield from self._add_text("message", "")
        yield from self._end_item()
        self.response |= {"status": "completed", "incomplete_details": None}
        if answer.done.finish_reason == "length":
            self.response["status"] = "incomplete"
            self.response["incomplete_details"] = {"reason": "max_output_tokens"}
        if answer.done.ambiguous:
            self.response["ambiguous"] = answer.done.ambiguous
        self.response["usage"] = usage_of(answer)
        yield self.response["status"], {"response": self.response}


def usage_of(answer: Answer) -> Json:
    usage = answer.done.usage
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": answer.reasoning_tokens},
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
    }
