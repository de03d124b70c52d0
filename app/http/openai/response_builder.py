"""Builds a Responses API reply from the core's events, and names each change for a stream."""

import uuid
from collections.abc import Iterator

from msgspec import Raw

from castwell.app.api.replies import Json
from castwell.app.core.events import Answer, ArgumentsDelta, Event, ReasoningDelta, ToolCall
from castwell.app.http.openai.reports import extras_of, logprobs_of
from castwell.models.protocol import Delta

# Each is a stream event's type, less `response.`, and its fields. The fields refer to parts of the
# reply, so they must be encoded before the next change is asked for.
Changes = Iterator[tuple[str, Json]]

_PART_TYPES = {"message": "output_text", "reasoning": "reasoning_text"}
_TEXT_FIELDS = {"function_call": "arguments", "custom_tool_call": "input"}  # by a call's type


class ResponseBuilder:
    def __init__(self, response: Json, namespaced: dict[str, Json]) -> None:
        """`namespaced` has the `namespace` and the `name` of a tool, by its full name."""
        self.response = response
        self._namespaced = namespaced
        self._open_type: str | None = None  # that of the last item, until it is complete

    def add(self, event: Event) -> Changes:
        match event:
            case Delta():
                yield from self._add_text("message", event.text, logprobs_of(event.scores))
            case ReasoningDelta():
                yield from self._add_text("reasoning", event.text, [])
            case ToolCall():
                yield from self._begin_call(event)
            case ArgumentsDelta():
                item_type = self._item["type"]
                field = _TEXT_FIELDS[item_type]
                self._item[field] += event.text
                yield f"{item_type}_{field}.delta", {**self._location, "delta": event.text}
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

    def _add_text(self, item_type: str, text: str, logprobs: list[Raw]) -> Changes:
        part_type = _PART_TYPES[item_type]
        if self._open_type != item_type:
            fields: Json = {"role": "assistant"} if item_type == "message" else {"summary": []}
            yield from self._begin_item(item_type, {"content": [], **fields})
            part: Json = {"type": part_type, "text": "", "annotations": [], "logprobs": []}
            self._item["content"].append(part)
            yield "content_part.added", {**self._location, "part": part}
        (part,) = self._item["content"]
        part["text"] += text
        part["logprobs"] += logprobs
        yield f"{part_type}.delta", {**self._location, "delta": text, "logprobs": logprobs}

    def _begin_call(self, call: ToolCall) -> Changes:
        item_type = "custom_tool_call" if call.is_custom else "function_call"
        fields = {"call_id": call.id, "name": call.name, _TEXT_FIELDS[item_type]: ""}
        yield from self._begin_item(item_type, fields | self._namespaced.get(call.name, {}))

    def _begin_item(self, item_type: str, fields: Json) -> Changes:
        yield from self._end_item()
        item = {"type": item_type, "id": f"item_{uuid.uuid4().hex}", "status": "in_progress"}
        self.response["output"].append(item | fields)
        self._open_type = item_type
        yield "output_item.added", {"output_index": self._index, "item": self._item}

    def _end_item(self, status: str = "completed") -> Changes:
        if self._open_type is None:
            return
        item = self._item
        if self._open_type in _TEXT_FIELDS:
            field = _TEXT_FIELDS[self._open_type]
            call = {"name": item["name"], field: item[field]}
            yield f"{self._open_type}_{field}.done", self._location | call
        else:
            (part,) = item["content"]
            whole = {"text": part["text"], "logprobs": part["logprobs"]}
            yield f"{part['type']}.done", self._location | whole
            yield "content_part.done", {**self._location, "part": part}
        item["status"] = status
        self._open_type = None
        yield "output_item.done", {"output_index": self._index, "item": item}

    def _finish(self, answer: Answer) -> Changes:
        if not (answer.calls or answer.done.text):
            yield from self._add_text("message", "", [])
        self.response |= {"status": "completed", "incomplete_details": None, **extras_of(answer)}
        if answer.done.finish_reason == "length":
            self.response["status"] = "incomplete"
            self.response["incomplete_details"] = {"reason": "max_output_tokens"}
        yield from self._end_item(self.response["status"])
        self.response["usage"] = usage_of(answer)
        yield self.response["status"], {"response": self.response}


def usage_of(answer: Answer) -> Json:
    usage = answer.done.usage
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": answer.reasoning_tokens},
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
    }
