"""The bytes of each token, and ways to turn bytes back into tokens."""

import re
from collections.abc import Container, Iterable
from functools import cache, cached_property, lru_cache

import msgspec
import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

# Byte-level tokenizers write a printable byte as itself, and the others as U+0100 and onwards.
_PRINTABLE_BYTES = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
_OTHER_BYTES = [byte for byte in range(256) if byte not in _PRINTABLE_BYTES]
_BYTE_BY_CODE_POINT = dict(enumerate(_OTHER_BYTES, 0x100))

_SENTENCEPIECE_SPACE = "\u2581"
_BYTE_FALLBACK = re.compile(r"<0x([0-9A-F]{2})>")
_OPENER = re.compile(rb'\s+|\s*(?:["\[\]{].*|null|true|false)', re.DOTALL)
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_CACHED_ENCODINGS = 8192
_NO_BYTE = 256
_NO_TOKEN = -1
_UNREACHABLE = 1 << 60  # the token count of a text that cannot be spelled


class Vocabulary:
    """`tokens` has the bytes of each of the model's token ids.

    Special tokens, and ids that the tokenizer does not use, have none: text never holds them.
    """

    def __init__(
        self,
        tokenizer_json: str,
        size: int,
        end_tokens: Iterable[int],
        written_special_tokens: Iterable[int] = (),
    ) -> None:
        """`written_special_tokens` do have bytes: those of their names."""
        self.size = size
        self.end_tokens = tuple(end_tokens)
        self._written_special_tokens = tuple(written_special_tokens)
        self._tokenizer_json = tokenizer_json
        self._tokenizer = Tokenizer.from_str(tokenizer_json)
        self._tokenizer.encode_special_tokens = True  # as ordinary text
        self.drops_leading_space = _drops_leading_space(self._tokenizer)
        self.tokens = self._spell_tokens()
        self.encode = lru_cache(maxsize=_CACHED_ENCODINGS)(self.encode_uncached)
        self.fitting_mask = cache(self._fitting_mask)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        arguments = (self._tokenizer_json, self.size, self.end_tokens, self._written_special_tokens)
        return Vocabulary, arguments

    def _spell_tokens(self) -> list[bytes]:
        added = self._tokenizer.get_added_tokens_decoder()
        special = {token for token in added if added[token].special}
        unwritten = special.difference(self._written_special_tokens).union(self.end_tokens)
        is_byte_level = _is_byte_level(self._tokenizer_json)

        tokens = [b""] * self.size
        for piece, token in self._tokenizer.get_vocab().items():
            if token >= self.size or token in unwritten:
                continue
            if token in added:
                tokens[token] = piece.encode()
            elif is_byte_level:
                tokens[token] = _byte_level_bytes(piece)
            else:
                tokens[token] = _sentencepiece_bytes(piece)
        return tokens

    def warm(self) -> None:
        """Build the tables that are made on first use, so that no request is charged for them."""
        for table in (
            "longest_by_start",
            "first_bytes",
            "overshoots",
            "openers",
            "_plain_character_counts",
        ):
            getattr(self, table)

    @cached_property
    def by_bytes(self) -> dict[bytes, list[int]]:
        """A byte-fallback token has the same bytes as an ordinary one, which is listed first."""
        found: dict[bytes, list[int]] = {}
        for token in reversed(range(self.size)):
            if self.tokens[token]:
                found.setdefault(self.tokens[token], []).append(token)
        return found

    @cached_property
    def longest_by_start(self) -> dict[bytes, int]:
        """The length of the longest token that begins with each pair of bytes."""
        return {data[:2]: len(data) for data in sorted(self.by_bytes, key=len)}

    @cached_property
    def first_bytes(self) -> NDArray[np.int16]:
        """Each token's first byte, or 256 for a token without bytes."""
        return np.array([data[0] if data else _NO_BYTE for data in self.tokens], np.int16)

    @cached_property
    def overshoots(self) -> dict[int, int]:
        """For each token that closes two objects, such as `"}},`, the one that closes the first."""
        found = {}
        for token, data in enumerate(self.tokens):
            last = data.rfind(b"}}")
            if last >= 0 and data[: last + 1] in self.by_bytes:
                found[token] = self.by_bytes[data[: last + 1]][0]
        return found

    @cached_property
    def openers(self) -> NDArray[np.int64]:
        """The tokens that may stand where a JSON value begins, unless that is a number."""
        return np.flatnonzero([_OPENER.fullmatch(data) is not None for data in self.tokens])

    @cached_property
    def _plain_character_counts(self) -> NDArray[np.int32]:
        return np.array([_count_plain_characters(data) for data in self.tokens], np.int32)

    def _fitting_mask(self, characters_left: int) -> NDArray[np.uint8]:
        """Return a bit for each token, which is clear if the token overflows a JSON string."""
        return np.packbits(self._plain_character_counts <= characters_left, bitorder="little")

    def encode_uncached(self, data: bytes) -> tuple[int, ...]:
        """Return tokens that spell exactly `data`, the tokenizer's own if possible, or else ()."""
        text = data.decode(errors="ignore")
        tokens = self._tokenizer.encode(text, add_special_tokens=False).ids
        are_known = all(token < self.size for token in tokens)
        if are_known and b"".join(self.tokens[token] for token in tokens) == data:
            return tuple(tokens)
        return Segmenter(self).tokens(data)


def _is_byte_level(tokenizer_json: str) -> bool:
    sections = msgspec.json.decode(tokenizer_json, type=dict[str, msgspec.Raw])
    return b"ByteLevel" in bytes(sections["decoder"])


def _drops_leading_space(tokenizer: Tokenizer) -> bool:
    """SentencePiece puts a space in front of a text, and its decoder takes that away again."""
    if not tokenizer.decoder:
        return False
    decoded: str = tokenizer.decoder.decode([f"{_SENTENCEPIECE_SPACE}a"])
    return decoded == "a"


def _byte_level_bytes(piece: str) -> bytes:
    return piece.translate(_BYTE_BY_CODE_POINT).encode("latin-1", errors="ignore")


def _sentencepiece_bytes(piece: str) -> bytes:
    fallback = _BYTE_FALLBACK.fullmatch(piece)
    if fallback:
        return bytes.fromhex(fallback[1])
    return piece.replace(_SENTENCEPIECE_SPACE, " ").encode()


def _count_plain_characters(data: bytes) -> int:
    """Count the characters that begin before the first quote or backslash."""
    before_quote, _, _ = data.partition(b'"')
    plain, _, _ = before_quote.partition(b"\\")
    return len(plain.translate(None, _CONTINUATION_BYTES))


class Segmenter:
    """Spells texts in as few tokens as possible, by dynamic programming over their suffixes.

    The best spelling of a suffix is one token and then the best spelling of a shorter suffix.
    The tables are kept between calls, so a text that ends as the previous one did costs only
    its new beginning. Closing relies on that: successive endings mostly differ in front.
    """

    def __init__(self, vocabulary: Vocabulary, banned: Container[int] = ()) -> None:
        self._vocabulary = vocabulary
        self._banned = banned
        self._text = b""
        # By the length of a suffix of `_text`: the fewest tokens for it, and the first of them.
        self._counts = [0]
        self._first_tokens = [_NO_TOKEN]

    def count(self, text: bytes) -> int | None:
        """Return the fewest tokens that spell `text`, or None if none do."""
        counts = self._counts
        first_tokens = self._first_tokens
        by_bytes = self._vocabulary.by_bytes
        longest_by_start = self._vocabulary.longest_by_start

        shared = _common_suffix_length(text, self._text)
        del counts[shared + 1 :]
        del first_tokens[shared + 1 :]
        self._text = text

        for length in range(shared + 1, len(text) + 1):
            offset = len(text) - length
            longest = min(longest_by_start.get(text[offset : offset + 2], 1), length)
            best_count = _UNREACHABLE
            best_token = _NO_TOKEN
            for size in range(longest, 0, -1):  # so a tie goes to the longer token
                count = counts[length - size] + 1
                if count >= best_count:
                    continue
                for token in by_bytes.get(text[offset : offset + size], ()):
                    if token not in self._banned:
                        best_count = count
                        best_token = token
                        break
            counts.append(best_count)
            first_tokens.append(best_token)

        if counts[-1] == _UNREACHABLE:
            return None
        return counts[-1]

    def tokens(self, text: bytes) -> tuple[int, ...]:
        """Return the fewest tokens that spell `text`, or () if none do."""
        tokens = []
        bytes_left = len(text)
        for _ in range(self.count(text) or 0):
            token = self._first_tokens[bytes_left]
            tokens.append(token)
            bytes_left -= len(self._vocabulary.tokens[token])
        return tuple(tokens)


def _common_suffix_length(first: bytes, second: bytes) -> int:
    """Compare the two as big-endian integers, which needs no loop in Python."""
    length = min(len(first), len(second))
    first_end = int.from_bytes(first[len(first) - length :])
    second_end = int.from_bytes(second[len(second) - length :])
    difference = first_end ^ second_end
    if not difference:
        return length
    equal_low_bits = (difference & -difference).bit_length() - 1
    return equal_low_bits // 8
