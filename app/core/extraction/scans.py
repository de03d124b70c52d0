"""Reads a photo or a scanned page. With no text to quote, its values are free."""

import json
from base64 import b64encode
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from castwell.app.core.extraction.values import Value
from castwell.app.core.learning.places import Place
from castwell.grammars.forms.schema.marks import OPTIONAL_KEYWORD
from castwell.grammars.forms.schema.pointers import child_pointer
from castwell.models.chat.prompt import ChatPrompt, MessageImage
from castwell.models.protocol import Done, Evidence


def with_scan(prompt: ChatPrompt, file: bytes, question: str = "") -> ChatPrompt:
    image = MessageImage(data=b64encode(file).decode(), offset=0)
    message = {"role": "user", "content": question, "images": [image]}
    return replace(prompt, messages=[*prompt.messages, message])


def scan_record(done: Done, schema: Any, page: int) -> Value:
    """`schema` is the one that the model was held to."""
    evidence = _evidence(json.loads(done.text), "", Place.of(schema), done.confidence or {})
    record = Value.of(replace(done, evidence=list(evidence)))
    for _, value in record.walk():
        if not (value.is_container or value.content is None):
            value.page = page
    return record


def repeats_description(text: str, place: Place) -> bool:
    """A small model that finds no value copies the field's description, or its first clause."""
    descriptions = [str(each).removesuffix(".") for each in place.values_of("description")]
    clauses = [each.partition(",")[0] for each in descriptions]
    return " " in text and text in descriptions + clauses


def _evidence(
    content: Any, pointer: str, place: Place, confidence: dict[str, float]
) -> Iterator[Evidence]:
    evidence = Evidence(pointer, "free", confidence[pointer])
    if content is None:
        evidence.support = "absent"
        evidence.is_optional = True in place.values_of(OPTIONAL_KEYWORD)
    elif isinstance(content, str) and repeats_description(content, place):
        evidence.confidence = 0
    elif isinstance(content, dict):
        for key, member in content.items():
            yield from _evidence(member, child_pointer(pointer, key), place.member(key), confidence)
    elif isinstance(content, list):
        evidence.max_items = min(place.values_of("maxItems"), default=None)
        has_fixed_length = evidence.max_items in place.values_of("minItems")
        evidence.is_tuple = has_fixed_length or bool(place.values_of("prefixItems"))
        for index, item in enumerate(content):
            yield from _evidence(item, child_pointer(pointer, index), place.item(index), confidence)
    yield evidence
