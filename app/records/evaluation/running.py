"""Extracts labelled rows, and compares each record with its label."""

import asyncio
import sys
import time
from typing import Any, NamedTuple

import click

from castwell.app.client.connection import Connection
from castwell.app.core.learning.calibration import Rated
from castwell.app.core.learning.examples import Example
from castwell.app.records.evaluation.comparing import Comparison, compare
from castwell.app.records.job import cancel_all
from castwell.app.records.rows import Result, Row, single_confidences
from castwell.app.records.tasks import CONCURRENCY, ExtractTask


class Outcome(NamedTuple):
    number: int  # of its row
    example: Example
    result: Result
    comparisons: list[Comparison]

    @property
    def is_right(self) -> bool:
        return all(each.verdict == "right" for each in self.comparisons)

    @property
    def has_failed(self) -> bool:
        return self.result.status == "failed"

    @property
    def confidence(self) -> float:
        """That of its least sure value, by which `--min-confidence` goes."""
        return min(single_confidences(self.result).values(), default=0)

    def rated_values(self) -> Rated:
        """Return each single value's confidence, and whether that value is right."""
        right = {each.pointer for each in self.comparisons if each.verdict == "right"}
        pairs = single_confidences(self.result).items()
        return [(confidence, pointer in right) for pointer, confidence in pairs]


class Run(NamedTuple):
    outcomes: list[Outcome]
    seconds: float


async def run_rows(
    rows: dict[int, Example], task: ExtractTask, connection: Connection, title: str
) -> Run:
    """`rows` are by their numbers. The time is counted from when the model is ready."""
    await connection.start()
    started = time.perf_counter()
    outcomes = []
    inputs = {number: Row({}, example.text) for number, example in rows.items()}
    waiting = task.in_best_order(iter(inputs.items()))
    hidden = not sys.stderr.isatty()

    async def work_through(bar: Any) -> None:
        for number, row in waiting:
            result = await task.result_of(row, connection)
            outcomes.append(Outcome(number, rows[number], result, _compared(rows[number], result)))
            bar.update(1)

    with click.progressbar(length=len(rows), label=title, file=sys.stderr, hidden=hidden) as bar:
        workers = [asyncio.create_task(work_through(bar)) for _ in range(CONCURRENCY)]
        try:
            await asyncio.gather(*workers)
        finally:
            await cancel_all(workers)
    return Run(sorted(outcomes, key=lambda each: each.number), time.perf_counter() - started)


def _compared(example: Example, result: Result) -> list[Comparison]:
    comparisons = compare(example.value, result.value)
    if result.status != "failed":
        return comparisons
    # A row without a record gets no credit for its nulls.
    return [
        each._replace(verdict="wrong") if each.verdict == "right" else each for each in comparisons
    ]
