"""Picks each value's source, among the places where the document has its words."""

import math
from collections import defaultdict

from castwell.app.core.extraction.values import Value
from castwell.grammars.grounding.cues import closeness
from castwell.grammars.grounding.stretches import Place

_MAX_SIBLINGS = 4

# What speaks for a place, beside its affinity, in which a word of the field's name counts 1.
_BESIDE_SIBLING = 2.0
_IN_ORDER = 0.1
_TAKEN = -3.0

_SURE = 0.9  # a confidence at which two fields may share a source
_CLEARLY_NEARER = 0.5  # a difference in affinity
_BESIDE_CUE = 4.0  # to the power of the affinity


class SourcePicker:
    """For the record of one part."""

    def __init__(self, document: str, settles_rivals: bool = True) -> None:
        self._settles_rivals = settles_rivals
        self._document = document
        self._taken: set[Place] = set()
        self._reached = 0  # the end of the latest source, as records mostly follow their text

    def pick(self, value: Value, is_nested: bool = False) -> None:
        """`value` is a record, or an item of a list. Each has rival claims of its own."""
        self._pick_within(value, is_nested)
        if self._settles_rivals:
            _settle_rivals(_single_values(value))

    def _pick_within(self, value: Value, is_nested: bool) -> None:
        if isinstance(value.content, list):
            for item in value.content:
                self.pick(item, is_nested=True)
        elif isinstance(value.content, dict):
            self._pick_for_members(list(value.content.values()), is_nested)
        else:
            self._pick_place(value, [])

    def _pick_for_members(self, members: list[Value], is_nested: bool) -> None:
        """Those with few places go first. In a nested object they tell where the others are."""
        scalars = [member for member in members if not member.is_container]
        settled: list[Place] = []
        reached = self._reached
        for scalar in sorted(scalars, key=lambda each: len(each.evidence.places)):
            self._reached = reached
            self._pick_place(scalar, settled[:_MAX_SIBLINGS] if is_nested else [])
            if scalar.source:
                settled.append(scalar.source)
        self._reached = max((end for _, end in settled), default=reached)
        for member in members:
            if member.is_container:
                self._pick_within(member, is_nested=True)

    def _pick_place(self, value: Value, siblings: list[Place]) -> None:
        affinities = dict(zip(value.evidence.places, value.evidence.affinities, strict=True))
        if not affinities:
            return

        def merit(place: Place) -> float:
            beside = max((closeness(self._document, place, each) for each in siblings), default=0)
            in_order = _IN_ORDER * (place[0] >= self._reached)
            taken = _TAKEN * (place in self._taken)
            return affinities[place] + _BESIDE_SIBLING * beside + in_order + taken

        value.source = max(affinities, key=merit)
        value.affinity = affinities[value.source]
        if value.evidence.is_quote:  # the model may have been shown another letter case
            value.content = " ".join(self._document[slice(*value.source)].split())
        self._taken.add(value.source)
        self._reached = value.source[1]


def _single_values(value: Value) -> list[Value]:
    """Return those that are in no list."""
    if isinstance(value.content, dict):
        return [each for member in value.content.values() for each in _single_values(member)]
    return [] if value.is_container else [value]


def _settle_rivals(values: list[Value]) -> None:
    """A small model fills an absent field with another's words. The better claim keeps them."""
    by_source = defaultdict[Place, list[Value]](list)
    for value in values:
        if value.source and not isinstance(value.content, bool):
            by_source[value.source].append(value)
    for rivals in by_source.values():
        best = max(rivals, key=strength)
        for value in rivals:
            is_as_near = value.affinity >= best.affinity - _CLEARLY_NEARER
            is_sure = value.evidence.confidence >= _SURE and is_as_near
            if value is not best and value.evidence.is_nullable and not is_sure:
                value.make_null()


def strength(value: Value) -> float:
    """The model's confidence, raised where the field's own words stand near the source."""
    return value.evidence.confidence * math.pow(_BESIDE_CUE, value.affinity)
