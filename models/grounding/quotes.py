"""What a token means within a quote, and how well that fits the document's layout."""

from castwell.grammars.grounding.reader import QuoteState
from castwell.grammars.grounding.stretches import Stretches
from castwell.grammars.vocabulary import Vocabulary

QUOTE = b'"'

_NEXT_TOKEN_BYTES = 24
_LINE_JOINERS = frozenset([b",", b";", b"\n", b",\n", b"\\", b"\\n", b",\\"])
_MIN_STEM = 4  # letters, as is the next
_MAX_ENDING = 3
_TRAILING_MARKS = b".,;"

# A JSON string has one line, so a model stops too soon at the end of a document's line.
_ACROSS_LINES = 3.0
_ACROSS_COMMA_AND_LINE = 10.0
_AFTER_COMMA_AND_LINE = 0.1  # for a quote that begins there
_INTO_BRACKETS = 0.2  # which mostly hold an aside


def respell(data: bytes, quote: QuoteState, stretches: Stretches, vocabulary: Vocabulary) -> bytes:
    """Return the document's own spelling of what the model would write, if it has one."""

    def next_token(offset: int) -> bytes:
        # A model copies best in the tokens in which it has read a text.
        tokens = vocabulary.encode(stretches.data[offset : offset + _NEXT_TOKEN_BYTES])
        return vocabulary.tokens[tokens[0]] if tokens else data

    offsets = quote.offsets
    if offsets is None:
        data = data.lstrip(b" ")
    elif data.strip(b" ") in _LINE_JOINERS:
        breaks = stretches.line_breaks.intersection(offsets)
        if breaks:
            return next_token(min(breaks))

    content, closer, _ = data.partition(QUOTE)
    if not content:
        return _ending_of_word(quote) or data
    found = stretches.following_in_any_case(offsets, content)
    if not found:
        return QUOTE if closer and not content.strip(_TRAILING_MARKS) else data
    if offsets and len(offsets) == 1 and not closer:
        return next_token(found[0])
    if stretches.following(found, content):
        return data
    return stretches.data[found[0] : found[0] + len(content)]


def _ending_of_word(quote: QuoteState) -> bytes:
    """A model that would stop at "invoice" means the document's "invoices"."""
    ending = quote.ending.removesuffix(QUOTE)
    stem = quote.written[-_MIN_STEM:]
    is_inflection = len(ending) <= _MAX_ENDING and ending.islower() and stem.isalpha()
    return ending if is_inflection else b""


def layout_weight(data: bytes, quote: QuoteState, stretches: Stretches) -> float:
    def is_comma_and_line(offset: int) -> bool:
        return offset + 1 in stretches.line_breaks and stretches.data.startswith(b",", offset)

    if data.startswith(QUOTE):
        return 1
    if quote.offsets is None:
        starts = stretches.following(None, data)
        is_mid_value = bool(starts) and all(is_comma_and_line(start - 2) for start in starts)
        return _AFTER_COMMA_AND_LINE if is_mid_value else 1
    if data.lstrip().startswith(b"("):
        return _INTO_BRACKETS
    if len(quote.offsets) != 1:
        return 1
    if is_comma_and_line(quote.offsets[0]):
        return _ACROSS_COMMA_AND_LINE
    return _ACROSS_LINES if quote.offsets[0] in stretches.line_breaks else 1
