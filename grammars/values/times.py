"""Finds the times of day in a text, and what each stands for."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# Only those that are seldom anything else. CST and IST each name several zones.
ZONES = {
    "Z": "Z",
    "UTC": "Z",
    "GMT": "Z",
    "BST": "+01:00",
    "CET": "+01:00",
    "CEST": "+02:00",
    "MEZ": "+01:00",
    "MESZ": "+02:00",
    "EET": "+02:00",
    "EEST": "+03:00",
    "MSK": "+03:00",
    "SGT": "+08:00",
    "HKT": "+08:00",
    "JST": "+09:00",
    "KST": "+09:00",
    "AEST": "+10:00",
    "AEDT": "+11:00",
    "EST": "-05:00",
    "EDT": "-04:00",
    "CDT": "-05:00",
    "MST": "-07:00",
    "MDT": "-06:00",
    "PST": "-08:00",
    "PDT": "-07:00",
}
_TIME = re.compile(
    r"(?<![\d:.])(?P<period>下午|上午|午後|午前|오후 |오전 )?"
    r"(?P<clock>(?P<hour>\d\d?)(?:(?P<mark>[:.h]| h )(?P<minute>\d\d)"
    r"(?:[:.](?P<second>\d\d(?:\.\d{1,12})?))?)?)(?![\d:]|\.\d)"
    r"(?P<unit>[ \u00a0\u202f]?(?:(?P<half>[AaPp])\.? ?[Mm]\b\.?|Uhr\b|uur\b|h\b))?"
    rf"(?: ?(?:(?:UTC|GMT)(?P<shift>[+-]\d\d?(?::?\d\d)?)|(?P<name>{'|'.join(ZONES)})\b)"
    r"|(?P<offset>(?:(?<=:\d\d:\d\d)-|(?<=\.\d{3})-| ?\+)\d\d:?\d\d))?"
)
_AFTERNOON = ("p", "P", "下午", "午後", "오후 ")


class Time(NamedTuple):
    hour: int
    minute: int
    second: str  # with any fraction
    zone: str | None

    def texts(self) -> list[str]:
        """RFC 3339 needs a zone, and gets UTC if there is none. A pattern may want less."""
        minutes = f"{self.hour:02}:{self.minute:02}"
        seconds = f"{minutes}:{self.second}"
        return [seconds + (self.zone or "Z"), seconds, minutes]


MIDNIGHT = Time(0, 0, "00", None)


def read_time(spelling: str) -> Time | None:
    match = _TIME.fullmatch(spelling)
    return _time(match) if match else None


def find_times(text: str) -> dict[str, Time]:
    """A model may leave out the PM or the zone. What is left still means the same time."""
    whole = {}
    shortened: dict[str, Time] = {}
    for match, time in _times(text):
        whole[match[0]] = time
        shortened |= dict.fromkeys(_shortened(match), time)
    return shortened | whole


def times_by_place(text: str) -> list[tuple[tuple[int, int], Time]]:
    return [(match.span(), time) for match, time in _times(text)]


def _times(text: str) -> Iterator[tuple[re.Match[str], Time]]:
    for match in _TIME.finditer(text):
        time = _time(match)
        is_marked = match["unit"] or match["period"] or match["mark"] in (":", "h", " h ")
        if time and is_marked:
            yield match, time


def _shortened(match: re.Match[str]) -> Iterator[str]:
    if match["minute"]:
        yield match["clock"]
    if match["unit"]:
        with_unit = match["clock"] + match["unit"]
        yield with_unit
        yield " ".join(with_unit.split())


def _time(match: re.Match[str]) -> Time | None:
    hour = int(match["hour"])
    minute = int(match["minute"] or 0)
    second = match["second"] or "00"
    half = match["half"] or match["period"]
    if half and hour <= 12:
        hour = hour % 12 + (12 if half in _AFTERNOON else 0)
    if hour > 23 or minute > 59 or float(second) >= 60:
        return None
    return Time(hour, minute, second, _zone(match))


def _zone(match: re.Match[str]) -> str | None:
    offset = match["shift"] or match["offset"]
    if not offset:
        return ZONES.get(match["name"])
    offset = offset.strip().replace(":", "")
    digits = offset[1:]
    if len(digits) <= 2:
        digits += "00"
    return f"{offset[0]}{digits[:-2]:0>2}:{digits[-2:]}"
