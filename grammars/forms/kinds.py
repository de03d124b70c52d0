"""Tells from a pattern whether its texts are dates, times or decimals, by trying samples."""

from castwell.grammars.automata.dfa import Dfa
from castwell.grammars.cursor import ValueKind

_CLOCKS = ("15:30:45Z", "15:30:45", "15:30")
_DATE_TIMES = tuple(f"2024-03-14{joiner}{clock}" for joiner in "T " for clock in _CLOCKS)
# It must match one of the first texts. One that also matches any of the second is for other things.
_SAMPLES: dict[ValueKind, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "date": (("2024-03-14", "1984-03-14"), ("2024-03-14-1", "202-403-14", "abc")),
    "time": (_CLOCKS, ("15:30:45:1", "153:0", "abc")),
    "date-time": (_DATE_TIMES, ("2024-03-14T1", "2024-03-14 1", "abc")),
    "decimal": (("1234.56", "12.5", "12.50"), ("1,234.56", "1.2.3", "abc")),
}


def kinds_matched_by(dfa: Dfa) -> list[ValueKind]:
    return [
        kind
        for kind, (samples, others) in _SAMPLES.items()
        if any(map(dfa.matches, samples)) and not any(map(dfa.matches, others))
    ]
