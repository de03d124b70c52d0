"""The texts that a document favours for one field: its options, numbers and dates.

A small model ignores much of what it has read. A favourite's weight multiplies the model's own
probability, so a model that is sure of something else still writes that.
"""

import json
import re
from collections.abc import Iterator

from castwell.grammars.forms.schema.strings import spell_json
from castwell.grammars.grounding.cues import Cues
from castwell.grammars.grounding.cursor import QuotingCursor
from castwell.grammars.grounding.mentions import Mentions
from castwell.grammars.grounding.stretches import Place
from castwell.grammars.grounding.words import stem, stems

NUMBER_END = b","  # stands for whatever follows a number

Favourites = dict[bytes, float]  # the weight of each text, or beginning of one, as JSON spells it

_STATED = 20.0
_STATED_ZERO = 3.0  # a model that has found nothing writes 0 too
_BESIDE_CUE = 5.0  # to the power of the affinity
_QUOTE_BESIDE_CUE = 10.0

_MAX_OPTIONS = 1000  # of one enum, that are looked for
_MAX_PLACES = 8  # of one text, whose surroundings are weighed
_NEGATIVE_WORDS = ("no", "not", "non", "never", "without")
_NEGATION = re.compile(
    rf"(?:\b(?:{'|'.join(_NEGATIVE_WORDS)})|n['\u2019]t)[ -]+(?:\w+[ -]+){{0,2}}\Z", re.IGNORECASE
)
_NEGATION_CHARACTERS = 30


def find_favourites(before: QuotingCursor, mentions: Mentions, cues: Cues) -> Favourites:
    """`before` is the cursor at which the value begins."""
    weighed = []
    if before.begins_quote:
        for place in cues.neighbours():
            beginning = spell_json(mentions.document[slice(*place)]).removesuffix(b'"')
            weighed.append((_QUOTE_BESIDE_CUE ** cues.affinity(place), beginning))
    for text, places in _stated_texts(before, mentions):
        if places:
            weight = _STATED if text.strip(b'0.,"') else _STATED_ZERO
            affinity = max(map(cues.affinity, places[:_MAX_PLACES]))
            weighed.append((weight * _BESIDE_CUE**affinity, text))
    return {text: weight for weight, text in sorted(weighed)}  # a text's highest weight stays


def _stated_texts(before: QuotingCursor, mentions: Mentions) -> Iterator[tuple[bytes, list[Place]]]:
    if before.is_free:
        return
    for reader in before.constants():
        for option in reader.starting_with(b'"', _MAX_OPTIONS):
            yield option, mentions.of_words(json.loads(option))
        if reader.has(b"false"):
            yield b"false", _denials(before.key, mentions)

    for kind, quote in before.expected:
        if kind in ("integer", "number", "decimal"):
            end = quote.encode() or NUMBER_END
            for spelling, places in mentions.number_spellings.items():
                yield (quote + spelling).encode() + end, places
    # A string that is named as a date may be "next Friday", but more often it is a date.
    is_date = ("date", '"') in before.expected
    if is_date or (before.begins_quote and _is_named_as_date(before.key)):
        for spelling, places in mentions.date_spellings(with_iso=is_date).items():
            yield spell_json(spelling), places


def _is_named_as_date(key: str) -> bool:
    name = stems(key)
    return stem("date") in name and stem("time") not in name


def _denials(key: str, mentions: Mentions) -> list[Place]:
    """A small model reads "not refundable" as refundable."""
    if any(word in _NEGATIVE_WORDS for word in stems(key)):
        return []
    places = mentions.of_name(key)
    for start, _ in places:
        if not _NEGATION.search(mentions.document[max(start - _NEGATION_CHARACTERS, 0) : start]):
            return []
    return places
