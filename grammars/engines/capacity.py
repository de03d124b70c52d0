"""Which sketches are small enough for each engine to compile quickly.

This is kept apart from the engines, as importing one can take seconds and hundreds of megabytes.
"""

from castwell.grammars.automata import chars
from castwell.grammars.automata.expr import ANY_TEXT, Chars, Expr, Repeat, Text, walk
from castwell.grammars.engines import EngineName
from castwell.grammars.engines.sketch import Sketch

_MAX_PARTS: dict[EngineName, int] = {"llguidance": 100_000, "xgrammar": 5_000}

# outlines-core's time and memory go by the states that allow most tokens, and far less by others.
_FREE_TEXT_STATE_COST = 250
_MAX_TABLE_COST = 8_000


def can_compile(engine: EngineName, sketch: Sketch) -> bool:
    if engine == "outlines-core":
        return _can_tabulate(sketch)
    return sketch.size() <= _MAX_PARTS[engine]


def _can_tabulate(sketch: Sketch) -> bool:
    inlined = sketch.inlined(_MAX_TABLE_COST)
    # Any text that stands for a recursion could end anywhere, which multiplies the states.
    if any(part is ANY_TEXT for part in walk(inlined)):
        return False
    return _table_cost(inlined) <= _MAX_TABLE_COST


def _table_cost(expr: Expr) -> int:
    cost = 0
    for part in walk(expr):
        if isinstance(part, Repeat):
            copies = max(part.min_count, part.max_count or 0)
            if copies > 1:  # the walk itself counts the first
                cost += (copies - 1) * _table_cost(part.body)
        elif isinstance(part, Chars):
            cost += _FREE_TEXT_STATE_COST if chars.has_most_letters(part.ranges) else 1
        elif isinstance(part, Text):
            cost += len(part.text)
    return cost
