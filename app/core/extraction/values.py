"""A record as a tree, in which each value keeps its evidence."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from castwell.app.core.learning.calibration import Calibration
from castwell.app.core.learning.lessons import one_line
from castwell.grammars.forms.schema.pointers import child_pointer
from castwell.models.protocol import Done, Evidence


@dataclass(eq=False)
class Value:
    content: Any  # a dict or a list of Values, or a scalar; a number is kept as it was written
    evidence: Evidence
    is_closed: bool = False  # cut short or filled in
    is_ambiguous: bool = False
    source: tuple[int, int] | None = None
    page: int | None = None  # of the scan from which it was read
    affinity: float = 0  # of the words around its source to those that describe its field

    @classmethod
    def of(cls, done: Done, offset: int = 0) -> Value:
        """`offset` is where the part that was read begins in the document."""
        by_pointer = {each.pointer: each for each in done.evidence}
        closed = set(done.closed)
        ambiguous = set(done.ambiguous)

        def build(content: Any, pointer: str) -> Value:
            if isinstance(content, dict):
                content = {key: build(content[key], child_pointer(pointer, key)) for key in content}
            elif isinstance(content, list):
                steps = enumerate(content)
                content = [build(item, child_pointer(pointer, index)) for index, item in steps]
            places = [(start + offset, end + offset) for start, end in by_pointer[pointer].places]
            evidence = replace(by_pointer[pointer], places=places)
            return cls(content, evidence, pointer in closed, pointer in ambiguous)

        return build(json.loads(done.text, parse_float=msgspec.Raw, parse_int=msgspec.Raw), "")

    @property
    def is_container(self) -> bool:
        return isinstance(self.content, dict | list)

    @property
    def is_left_out(self) -> bool:
        return self.content is None and self.evidence.is_optional

    @property
    def is_cut_short(self) -> bool:
        """An object is, too, if closing left a key out of it."""
        members = self.content.values() if isinstance(self.content, dict) else ()
        return self.is_closed or any(each.is_closed and each.is_left_out for each in members)

    def children(self) -> list[tuple[str | int, Value]]:
        if isinstance(self.content, dict):
            return [(key, each) for key, each in self.content.items() if not each.is_left_out]
        return list(enumerate(self.content)) if isinstance(self.content, list) else []

    def walk(self, pointer: str = "") -> Iterator[tuple[str, Value]]:
        """Yield each value with its pointer, in the order in which they close."""
        for step, child in self.children():
            yield from child.walk(child_pointer(pointer, step))
        yield pointer, self

    def plain(self) -> Any:
        if isinstance(self.content, dict):
            return {key: child.plain() for key, child in self.children()}
        if isinstance(self.content, list):
            return [item.plain() for item in self.content]
        return self.content

    def json(self) -> str:
        return one_line(self.plain())

    def calibrate(self, calibration: Calibration) -> None:
        values = [value for _, value in self.walk()]
        singles = [value for value in values if not value.children()]
        confidences = [value.evidence.confidence for value in singles]
        for value, chance in zip(singles, calibration.chances(confidences), strict=True):
            value.evidence = replace(value.evidence, confidence=chance)
        for value in values:
            value.take_confidence_from_children()

    def take_confidence_from_children(self) -> None:
        """A list or an object is right if all its values are."""
        inner = [child.evidence.confidence for _, child in self.children()]
        if inner:
            self.evidence = replace(self.evidence, confidence=math.prod(inner))

    def make_null(self) -> None:
        self.content = None
        self.source = None
        self.is_ambiguous = False
        confidence = 1 - self.evidence.confidence
        self.evidence = replace(self.evidence, support="absent", confidence=confidence, places=[])
