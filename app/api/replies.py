"""The replies of `/generate/*` and `/grammars/check`, whole and as a stream's events."""

from typing import Any

import msgspec
from pydantic import BaseModel, Field

from castwell.app.core.events import Answer, Event, Extraction, ReasoningDelta
from castwell.app.core.requests import Caller, Request
from castwell.grammars.engines import EngineName
from castwell.models.protocol import Checked, Delta, FinishReason

Json = dict[str, Any]


class TokenUsage(BaseModel):
    prompt_tokens: int = Field(description="Read by the model.")
    cached_tokens: int = Field(description="Of the prompt's, those that were in the prefix cache.")
    completion_tokens: int = Field(description="Written by the model.")


class GenerateReply(BaseModel):
    # For OpenAPI. `generate_reply` writes the real one, in which `value` is never decoded.
    id: str = Field(description="Also in the X-Request-Id header.")
    text: str = Field(description="The whole answer.")
    value: Any = Field(
        description="The parsed text on `/generate/json`, and the text itself elsewhere."
    )
    finish_reason: FinishReason = Field(description="`length` if the answer was closed early.")
    engine: EngineName = Field(description="The library that made the token masks, or `cursor`.")
    usage: TokenUsage = Field(description="Counts of tokens.")
    closed: list[str] = Field(
        description="JSON Pointers of the values that closing cut short or filled in."
    )
    ambiguous: list[str] = Field(
        description="JSON Pointers of the values whose spelling in the prompt has two readings."
    )
    reasoning: str | None = Field(None, description="From a model that thinks first.")
    confidence: dict[str, float] | None = Field(None, description="By JSON Pointer, if asked for.")
    probabilities: dict[str, float] | None = Field(
        None, description="By choice, if they were scored."
    )


class Source(BaseModel):
    start: int | None = Field(
        None, description="In characters (Unicode code points) of the text, from 0. Not in a scan."
    )
    end: int | None = Field(None, description="Just after the last character.")
    page: int | None = Field(None, description="From 1, if the document has pages.")


class ExtractReply(GenerateReply):
    sources: dict[str, Source] = Field(description="Where each value is stated, by JSON Pointer.")
    unsupported: list[str] = Field(
        description="JSON Pointers of required values that the document does not state."
    )
    document: str | None = Field(None, description="The text that was read from `file`.")
    unread_pages: list[int] | None = Field(
        None, description="The pages of `file` that are scans, if the model takes no images."
    )


class CheckReply(BaseModel):
    engine: EngineName = Field(description="The library that made the token masks, or `cursor`.")
    min_tokens: int = Field(description="The fewest tokens that a conforming text takes.")
    accepted: list[bool] = Field(
        description="For each of `texts`, whether decoding could have produced it."
    )

    @classmethod
    def of(cls, checked: Checked) -> CheckReply:
        return cls(engine=checked.engine, min_tokens=checked.min_tokens, accepted=checked.accepted)


def generate_reply(caller: Caller, request: Request, answer: Answer) -> Json:
    done = answer.done
    is_json = request.constraint is not None and request.constraint.kind == "json"
    reply = {
        "id": caller.id,
        "text": done.text,
        "value": msgspec.Raw(done.text) if is_json else done.text,
        "finish_reason": done.finish_reason,
        "engine": done.engine,
        "usage": done.usage,
        "closed": done.closed,
        "ambiguous": done.ambiguous,
    }
    extras: Json = {
        "reasoning": answer.reasoning,
        "confidence": done.confidence,
        "probabilities": answer.probabilities,
    }
    if answer.extraction:
        extras |= _extraction_fields(answer.extraction)
    return reply | {name: extra for name, extra in extras.items() if extra is not None}


def _extraction_fields(extraction: Extraction) -> Json:
    fields: Json = {"sources": extraction.sources, "unsupported": extraction.unsupported}
    document = extraction.document
    if document:
        fields |= {"document": document.text, "unread_pages": document.unread_pages}
    return fields


def stream_events(caller: Caller, request: Request, event: Event) -> list[tuple[str, Json]]:
    """Return the names and the data of the events that stand for one of the core's."""
    if isinstance(event, ReasoningDelta):
        return [("reasoning", {"text": event.text})]
    if isinstance(event, Answer):
        return [("done", generate_reply(caller, request, event))]
    events: list[tuple[str, Json]] = []
    if isinstance(event, Delta):
        if event.text:
            events.append(("token", {"text": event.text}))
        for pointer, value in event.fields:
            events.append(("field", {"pointer": pointer, "value": msgspec.Raw(value)}))
    return events
