"""Measures how near a place stands to the words of a field's name and description."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice

from castwell.grammars.grounding.mentions import Mentions
from castwell.grammars.grounding.stretches import Place
from castwell.grammars.grounding.words import WORD, telling_stems

REACH = 100  # characters, beyond which a word says nothing of a place

_NEAR = 25  # characters, at which a word counts half
_APART = 0.5  # for a word in another line or sentence
_AFTER = 0.7  # for a word that follows the place
_IN_DESCRIPTION = 0.5
_MAX_CUES = 16
_MAX_LABELS = 256
_NEIGHBOURS = 3  # words


class Cues:
    """The places of one field's words."""

    def __init__(self, mentions: Mentions, key: str, description: str) -> None:
        self._document = mentions.document
        weights = dict.fromkeys(telling_stems(key)[:_MAX_CUES], 1.0)
        for word in telling_stems(description)[:_MAX_CUES]:
            weights.setdefault(word, _IN_DESCRIPTION)
        found = [(list(mentions.of_stems([word])), weight) for word, weight in weights.items()]
        self._words = [(places, weight) for places, weight in found if places]

    def neighbours(self) -> Iterator[Place]:
        """Yield the words that closely follow the field's own, as a value follows its label."""
        own = {place for places, _ in self._words for place in places}
        for _, end in sorted(own)[:_MAX_LABELS]:
            for word in islice(WORD.finditer(self._document, end, end + REACH), _NEIGHBOURS):
                if word.span() not in own and telling_stems(word[0]):
                    yield word.span()

    def affinity(self, place: Place) -> float:
        """Add up the words, each where it is nearest. One of the name just before counts 1."""
        total = 0.0
        for places, weight in self._words:
            before = bisect_left(places, (place[0],))
            after = bisect_left(places, (place[1],))
            best = 0.0
            if before:
                best = closeness(self._document, places[before - 1], place)
            if after < len(places):
                best = max(best, _AFTER * closeness(self._document, place, places[after]))
            total += weight * best
        return total


class CuesByKey:
    def __init__(self, mentions: Mentions, descriptions: dict[str, str]) -> None:
        self._mentions = mentions
        self._descriptions = descriptions
        self._made: dict[str, Cues] = {}

    def of(self, key: str) -> Cues:
        if key not in self._made:
            self._made[key] = Cues(self._mentions, key, self._descriptions.get(key, ""))
        return self._made[key]


def closeness(document: str, first: Place, second: Place) -> float:
    """From 1 for places that touch, to 0 for those out of reach."""
    start = min(first[1], second[1])
    end = max(first[0], second[0], start)
    if end - start > REACH:
        return 0
    between = document[start:end]
    is_apart = "\n" in between.strip() or ". " in between or "; " in between
    return _NEAR / (_NEAR + end - start) * (_APART if is_apart else 1)
