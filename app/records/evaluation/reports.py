"""Writes the figures for a terminal, and as a page."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from castwell.app.records.evaluation.figures import FieldFigures, Figures, Mistake
from castwell.app.records.evaluation.running import Outcome
from castwell.app.records.evaluation.statistics import Share

_PRINTED_MISTAKES = 10
_PRINTED_CHARACTERS = 60  # of a value
_PAGE_ROWS = 500
_PLOTTED_CUTS = 200


def table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths, strict=True)) for row in rows)
    return "\n".join(map(str.rstrip, lines))


def as_text(figures: Figures) -> str:
    paragraphs = [table(_field_rows(figures)), "\n".join(_sentences(figures))]
    rows = [
        [str(each.row), each.field, _confidence(each), _short(each.label), _short(each.found)]
        for each in figures.mistakes[:_PRINTED_MISTAKES]
    ]
    if rows:
        heading = ["Row", "Field", "Confidence", "Label", "Found"]
        paragraphs.append(f"The surest mistakes:\n{table([heading, *rows])}")
    return "\n\n".join(paragraphs)


def _field_rows(figures: Figures) -> list[list[str]]:
    def row(name: str, field: FieldFigures) -> list[str]:
        return [name, str(field.right), _count(field.invented), _count(field.missed)]

    return [
        ["Field", "Right (95% interval)", "Invented", "Missed"],
        *(row(name, field) for name, field in figures.fields.items()),
        row("All fields", figures.all_fields),
        ["Whole records", str(figures.records), "", ""],
    ]


def _sentences(figures: Figures) -> list[str]:
    speed = f"{figures.records_per_second:.2f} records a second"
    right = f"{figures.right_records_per_second:.2f} right ones"
    sentences = [f"{figures.rows:,} rows took {figures.seconds:.1f} s: {speed}, and {right}."]
    if figures.failed_rows:
        number, note = next(iter(figures.failed_rows.items()))
        count = len(figures.failed_rows)
        sentences.append(f"{count:,} got no record, and count as wrong. Row {number}: {note}")
    if figures.bad_labels:
        sentences.append(f"{len(figures.bad_labels):,} more were left out for their labels.")
    if figures.area_under_roc is not None:
        sentences.append(
            f"Confidence has an area under the ROC curve of {figures.area_under_roc:.2f}, "
            f"and a calibration error of {figures.calibration_error:.3f}."
        )
    return [*sentences, _threshold_sentence(figures)]


def _threshold_sentence(figures: Figures) -> str:
    wanted = f"{figures.wanted_accuracy * 100:g}% of records right"
    threshold = figures.threshold
    if threshold is None:
        return f"No threshold of confidence gets {wanted}."
    flag = f"--min-confidence {threshold.min_confidence:g}"
    passing = f"{threshold.kept:,} of {figures.rows:,} rows pass"
    return f"For {wanted}, use {flag}: {passing}, and {threshold.right} of those are right."


def _count(share: Share) -> str:
    return f"{share.count} of {share.total}" if share.total else "-"


def _confidence(mistake: Mistake) -> str:
    return "-" if mistake.confidence is None else f"{mistake.confidence:.3f}"


def _spelled(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _short(value: Any) -> str:
    text = _spelled(value)
    return text if len(text) <= _PRINTED_CHARACTERS else f"{text[:_PRINTED_CHARACTERS]}..."


class _WrongRow(NamedTuple):
    number: int
    text: str
    mistakes: list[Mistake]


def as_page(figures: Figures, outcomes: list[Outcome], title: str) -> str:
    from jinja2 import Environment

    by_row = defaultdict[int, list[Mistake]](list)  # the surest first
    for mistake in figures.mistakes:
        by_row[mistake.row].append(mistake)
    texts = {outcome.number: outcome.example.text for outcome in outcomes}
    wrong_rows = [_WrongRow(number, texts[number], each) for number, each in by_row.items()]

    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"spelled": _spelled, "confidence": _confidence}
    source = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    curve = figures.curve
    return environment.from_string(source).render(
        title=title,
        figures=figures,
        field_rows=_field_rows(figures),
        sentences=_sentences(figures),
        cuts=curve[: -1 : max(len(curve) // _PLOTTED_CUTS, 1)] + curve[-1:],
        wrong_rows=wrong_rows[:_PAGE_ROWS],
        more_rows=max(len(wrong_rows) - _PAGE_ROWS, 0),
    )
