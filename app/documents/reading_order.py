"""Puts a page's words in the order in which they are read, whatever order they were drawn in.

Lines go from top to bottom, and a table's row is one line. Columns of prose go one after another.
"""

from collections import Counter
from itertools import groupby, pairwise
from statistics import median
from typing import NamedTuple

# In heights of the text.
_CELL_GAP = 0.9  # a wider gap parts two cells or two columns
_PARAGRAPH_GAP = 0.8

_MIN_COLUMN_LINES = 3
_MIN_PROSE_WORDS = 4  # in a column's usual line
_TRIED_GUTTERS = 3


class Box(NamedTuple):
    """A word or a run of words. `top` is less than `bottom`."""

    text: str
    left: float
    right: float
    top: float
    bottom: float

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def middle(self) -> float:
        return (self.top + self.bottom) / 2


_Line = list[Box]  # its cells, from left to right


def in_reading_order(words: list[Box]) -> str:
    lines = _with_columns_apart(_lines(words))
    pieces = ["\t".join(cell.text for cell in line) for line in lines[:1]]
    for above, line in pairwise(lines):
        is_new_paragraph = line[0].top - above[0].bottom > _PARAGRAPH_GAP * line[0].height
        pieces += ["\n\n" if is_new_paragraph else "\n", "\t".join(cell.text for cell in line)]
    return "".join(pieces)


def _lines(words: list[Box]) -> list[_Line]:
    lines: list[list[Box]] = []
    for word in sorted(words, key=lambda word: word.middle):
        if lines and _is_level(lines[-1][0], word):
            lines[-1].append(word)
        else:
            lines.append([word])
    return [_cells(line) for line in lines]


def _is_level(first: Box, second: Box) -> bool:
    shared = min(first.bottom, second.bottom) - max(first.top, second.top)
    return shared >= min(first.height, second.height) / 2


def _cells(words: list[Box]) -> _Line:
    cells: _Line = []
    for word in sorted(words, key=lambda word: word.left):
        if cells and word.left - cells[-1].right < _CELL_GAP * word.height:
            cells[-1] = cells[-1]._replace(text=f"{cells[-1].text} {word.text}", right=word.right)
        else:
            cells.append(word)
    return cells


def _with_columns_apart(lines: list[_Line]) -> list[_Line]:
    """A gutter is where many cells begin that are not the first of their line."""
    starts = Counter(round(cell.left) for line in lines for cell in line[1:])
    for start, count in starts.most_common(_TRIED_GUTTERS):
        if count >= _MIN_COLUMN_LINES:
            lines = _split_at(lines, gutter=start - 1)
    return lines


def _split_at(lines: list[_Line], gutter: float) -> list[_Line]:
    def crosses(line: _Line) -> bool:
        return any(cell.left < gutter < cell.right for cell in line)

    ordered = []
    for is_heading, run in groupby(lines, key=crosses):
        band = list(run)
        left = [[cell for cell in line if cell.left < gutter] for line in band]
        right = [[cell for cell in line if cell.left >= gutter] for line in band]
        if not is_heading and _is_prose(left) and _is_prose(right):
            band = [line for line in left + right if line]
        ordered += band
    return ordered


def _is_prose(column: list[_Line]) -> bool:
    counts = [min(len(cell.text.split()) for cell in line) for line in column if line]
    return len(counts) >= _MIN_COLUMN_LINES and median(counts) >= _MIN_PROSE_WORDS
