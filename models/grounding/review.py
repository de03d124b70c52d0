"""Judges each value of an extraction, and takes back one that the document does not state."""

from bisect import bisect_right
from collections.abc import Hashable
from typing import NamedTuple

from castwell.grammars.cursor import Field
from castwell.grammars.decoding.output import Output
from castwell.grammars.grounding.cues import CuesByKey
from castwell.grammars.grounding.cursor import QuotingCursor
from castwell.grammars.grounding.mentions import Mentions
from castwell.models.grounding.trail import Trail
from castwell.models.grounding.verdicts import Verdict, judge, judge_container, lacks_every_option
from castwell.models.grounding.weights import Weights
from castwell.models.protocol import Evidence

_NULL = b"null"

_FEW_MENTIONS = 4  # a text with more is a name that recurs, and no item that does


class _Judged(NamedTuple):
    field: Field
    text: bytes
    evidence: Evidence


class Reviewer:
    def __init__(
        self, output: Output, trail: Trail, mentions: Mentions, cues: CuesByKey, weights: Weights
    ) -> None:
        self._weights = weights
        self._output = output
        self._trail = trail
        self._mentions = mentions
        self._cues = cues
        self._judged: list[_Judged] = []  # in the order in which values closed
        self._only_inferred: dict[Hashable, bool] = {}  # by field
        self._given_up: set[int] = set()  # the offsets of the values that were put for others

    def review(self) -> bool:
        """Call this after each token. Return whether some were taken back."""
        return self._review_closed_values() or self._review_open_value()

    def follow_rollback(self) -> None:
        length = len(self._output.text)
        del self._judged[len(self._output.cursor.fields()) :]
        self._given_up = {start for start in self._given_up if start < length}

    def evidence(self) -> list[Evidence]:
        """Call this at the end."""
        for field in self._output.cursor.fields(after=len(self._judged), ended=True):
            self._judged.append(self._judge(field))
        return [judged.evidence for judged in self._judged]

    def _review_open_value(self) -> bool:
        start = self._trail.open_value_start()
        if start is None or start in self._given_up:
            return False
        end = len(self._output.text)
        if self._give_up_if_unwanted(start, end):
            return True
        # Confidence only falls, so there is no need to wait for the value's end.
        confidence = self._trail.confidence(start, end)
        is_sure = confidence >= self._weights.min_inferred_confidence
        if is_sure or self._output.text[start] == _NULL[0]:
            return False
        before = QuotingCursor.inside(self._trail.cursor_at(start))
        return self.can_only_infer(before) and self._give_up(start, _NULL, 1 - confidence)

    def can_only_infer(self, before: QuotingCursor) -> bool:
        """Whether the value that begins here is null or an option, and none is mentioned."""
        if before.field not in self._only_inferred:
            self._only_inferred[before.field] = lacks_every_option(before, self._mentions)
        return self._only_inferred[before.field]

    def _give_up_if_unwanted(self, start: int, end: int) -> bool:
        """The cursor holds quotes and numbers to the document, whatever the model wants."""
        willingness = self._trail.willingness(start, end)
        if willingness >= self._weights.min_willingness or start in self._given_up:
            return False
        cursor = self._trail.cursor_at(start)
        before = QuotingCursor.inside(cursor)
        first_byte = bytes(self._output.text[start : start + 1])
        if not before.is_held(first_byte):
            return False
        if cursor.advance(_NULL):
            return self._give_up(start, _NULL, 1 - willingness)
        if willingness >= self._weights.min_required_willingness:
            return False
        return self._end_list(start) or self._give_up(start, before.placeholder(first_byte), 0)

    def _review_closed_values(self) -> bool:
        for field in self._output.cursor.fields(after=len(self._judged)):
            judged = self._judge(field)
            if field.start not in self._given_up and self._take_back_if_unstated(judged):
                return True
            self._judged.append(judged)
        return False

    def _take_back_if_unstated(self, judged: _Judged) -> bool:
        field, text, evidence = judged
        is_container = text.startswith((b"{", b"["))
        if is_container and not field.pointer:
            return False
        if not is_container and self._give_up_if_unwanted(field.start, field.end):
            return True
        is_unsupported = evidence.support == "unsupported"
        if (is_unsupported or self._is_repeated(judged)) and self._end_list(field.start):
            return True
        is_guess = evidence.is_quote and evidence.confidence < self._weights.min_quote_confidence
        if evidence.support == "inferred":
            is_guess = evidence.confidence < self._weights.min_inferred_confidence
        if (is_guess or is_unsupported) and evidence.is_nullable:
            return self._give_up(field.start, _NULL, 1 - evidence.confidence)
        return False

    def _is_repeated(self, item: _Judged) -> bool:
        """Whether a list has this item more often than the document does."""
        parent, _, index = item.field.pointer.rpartition("/")
        if not (index.isdigit() and item.evidence.support == "stated"):
            return False
        twins = [each.field.pointer for each in self._judged if each.text == item.text]
        copies = sum(pointer.rpartition("/")[0] == parent for pointer in twins)
        counts = [len(each.evidence.places) for each in [item, *self._inside(item.field)]]
        mentions = min(count for count in counts if count)
        if item.evidence.is_quote and mentions > _FEW_MENTIONS:
            return copies > 0
        return copies >= mentions

    def _inside(self, field: Field) -> list[_Judged]:
        return self._judged[self._count_before(field.start) :]

    def _count_before(self, offset: int) -> int:
        return bisect_right(self._judged, offset, key=lambda each: each.field.end)

    def _judge(self, field: Field) -> _Judged:
        text = self._output.converted(field.start, field.end)
        cursor = self._trail.cursor_at(field.start)
        before = QuotingCursor.inside(cursor)
        if text.startswith((b"{", b"[")):
            verdict = judge_container({each.evidence.support for each in self._inside(field)})
        elif field.start in self._given_up and text != _NULL:
            verdict = Verdict("unsupported", [])
        else:
            verdict = judge(text, before, self._mentions)
        evidence = Evidence(
            pointer=field.pointer,
            support=verdict.support,
            confidence=self._trail.confidence(field.start, field.end),
            places=verdict.places,
            affinities=list(map(self._cues.of(before.key).affinity, verdict.places)),
            is_quote=verdict.is_quote,
            is_nullable=cursor.advance(_NULL) is not None,
            is_optional=before.has_mark("optional"),
        )
        if text.startswith(b"["):
            for array in before.arrays()[:1]:
                evidence.is_tuple = len(array.items) > 1 or array.min_size == array.max_size
                evidence.max_items = array.max_size
        return _Judged(field, text, evidence)

    def _end_list(self, start: int) -> bool:
        """Drop the item that begins here, if it is one. After a gap the model would retry it."""
        frame = QuotingCursor.inside(self._trail.cursor_at(start)).frame
        if frame.is_object or not frame.depth:
            return False
        earlier = self._output.text[:start].rstrip().removesuffix(b",")
        return self._rewrite(len(earlier), b"]", 1, is_value=False)

    def _give_up(self, start: int, text: bytes, confidence: float) -> bool:
        return self._rewrite(start, text, confidence, is_value=True)

    def _rewrite(self, start: int, text: bytes, confidence: float, is_value: bool) -> bool:
        if not self._trail.rewrite(start, text, confidence):
            return False
        del self._judged[self._count_before(start) :]
        self._given_up = {earlier for earlier in self._given_up if earlier < start}
        if is_value:
            self._given_up.add(start)
        self._review_closed_values()
        return True
