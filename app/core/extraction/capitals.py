"""Shows a document that is all in capitals in ordinary case, which a model reads much better."""

import regex

from castwell.grammars.values.locales import currency_codes
from castwell.grammars.values.times import ZONES

_SAMPLE_CHARACTERS = 10_000
_MIN_CAPITALS = 100
# An address is matched whole, and so is left as it is.
_SHOUTED = regex.compile(r"(?<!\S)\S{0,200}(?:@|://)\S*|(?P<word>\p{Lu}{2,})")


def in_ordinary_case(text: str) -> str:
    """Every character keeps its offset."""
    sample = text[:_SAMPLE_CHARACTERS]
    capitals = sum(map(str.isupper, sample))
    if capitals < max(_MIN_CAPITALS, 2 * sum(map(str.islower, sample))):
        return text
    return _SHOUTED.sub(_calmed, text)


def _calmed(match: regex.Match[str]) -> str:
    word = match["word"]
    if not word or word in ZONES or word in currency_codes():
        return match[0]
    calm = word.capitalize()
    return calm if len(calm) == len(word) else word
