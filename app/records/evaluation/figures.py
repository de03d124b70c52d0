"""Sums a run up. `--json` prints these structs as they are."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec

from castwell.app.records.evaluation.comparing import Comparison, Verdict
from castwell.app.records.evaluation.running import Outcome, Run
from castwell.app.records.evaluation.statistics import (
    Cut,
    Share,
    area_under_roc,
    calibration_error,
    cuts_of,
)

_Tally = Counter[str]  # of one row: its verdicts, and how many of its labels are `null`


class FieldFigures(msgspec.Struct):
    right: Share
    invented: Share  # of the labels that are null, and of the items that a list should not have
    missed: Share  # of the other labels

    @classmethod
    def of(cls, rows: list[_Tally]) -> FieldFigures:
        return cls(
            Share.of([(row["right"], row["all"]) for row in rows]),
            Share.of([(row["invented"], row["null"]) for row in rows]),
            Share.of([(row["missed"], row["all"] - row["null"]) for row in rows]),
        )


class Threshold(msgspec.Struct):
    min_confidence: float
    kept: int
    right: Share  # of the records that are kept


class Mistake(msgspec.Struct):
    row: int
    field: str
    verdict: Verdict
    label: Any
    found: Any
    confidence: float | None


class Figures(msgspec.Struct):
    rows: int
    records: Share
    all_fields: FieldFigures
    fields: dict[str, FieldFigures]
    seconds: float
    records_per_second: float
    right_records_per_second: float
    area_under_roc: float | None
    calibration_error: float | None
    wanted_accuracy: float
    threshold: Threshold | None  # the lowest that reaches it
    curve: list[Cut]
    mistakes: list[Mistake]  # the surest first
    failed_rows: dict[int, str]
    bad_labels: dict[int, str]


def figures_of(
    run: Run, wanted_accuracy: float = 1, bad_labels: dict[int, str] | None = None
) -> Figures:
    outcomes = run.outcomes
    by_field = _tallies(outcomes)
    by_row = defaultdict[int, _Tally](Counter)
    for tallies in by_field.values():
        for number, tally in tallies.items():
            by_row[number] += tally
    records = Share.of_rows([each.is_right for each in outcomes])
    values = [rated for outcome in outcomes for rated in outcome.rated_values()]
    failed = {each.number: each.result.note or "" for each in outcomes if each.has_failed}
    curve = cuts_of([(each.confidence, each.is_right) for each in outcomes if not each.has_failed])
    return Figures(
        rows=len(outcomes),
        records=records,
        all_fields=FieldFigures.of(list(by_row.values())),
        fields={name: FieldFigures.of(list(rows.values())) for name, rows in by_field.items()},
        seconds=round(run.seconds, 2),
        records_per_second=round(len(outcomes) / run.seconds, 3),
        right_records_per_second=round(records.count / run.seconds, 3),
        area_under_roc=area_under_roc(values),
        calibration_error=calibration_error(values),
        wanted_accuracy=wanted_accuracy,
        threshold=_threshold(curve, wanted_accuracy),
        curve=curve,
        mistakes=sorted(_mistakes(outcomes), key=lambda each: -(each.confidence or 0)),
        failed_rows=failed,
        bad_labels=bad_labels or {},
    )


def _tallies(outcomes: list[Outcome]) -> dict[str, dict[int, _Tally]]:
    """Return them by field and row. A null object or an empty list counts for each field in it."""
    names = dict.fromkeys(each.field for outcome in outcomes for each in outcome.comparisons)
    inner = {
        name: [each for each in names if each.startswith((f"{name}.", f"{name}[]"))]
        for name in names
    }
    innermost = [name for name in names if not inner[name]]
    tallies: dict[str, dict[int, _Tally]] = {name: defaultdict(Counter) for name in innermost}
    for outcome in outcomes:
        for comparison in outcome.comparisons:
            for name in filter(tallies.__contains__, inner[comparison.field] or [comparison.field]):
                tallies[name][outcome.number].update(_counted_as(comparison))
    return {name or "value": rows for name, rows in tallies.items()}


def _counted_as(comparison: Comparison) -> list[str]:
    return ["all", comparison.verdict, *(["null"] if comparison.has_null_label else [])]


def _threshold(curve: list[Cut], wanted: float) -> Threshold | None:
    for cut in reversed(curve):
        if cut.right >= wanted * cut.kept:
            flags = [index < cut.right for index in range(cut.kept)]
            return Threshold(cut.threshold, cut.kept, Share.of_rows(flags))
    return None


def _mistakes(outcomes: list[Outcome]) -> Iterator[Mistake]:
    for outcome in outcomes:
        confidences = outcome.result.confidence or {}
        for field, pointer, label, found, verdict in outcome.comparisons:
            if verdict != "right" and not outcome.has_failed:
                confidence = None if pointer is None else confidences.get(pointer)
                yield Mistake(outcome.number, field or "value", verdict, label, found, confidence)
