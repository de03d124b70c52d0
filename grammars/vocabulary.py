"""The bytes of each token, and ways to turn bytes back into tokens."""

import re
from collections.abc import Container, Iterable
from functools import cache, cached_property, lru_cache

import msgspec
import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
# Byte-level tokenizers write the other bytes as the characters from U+0100 on.
_BYTE_LEVEL = {
    0x100 + index: byte for index, byte in enumerate(b for b in range(256) if b not in _PRINTABLE)
}
_BYTE_FALLBACK = re.compile(r"<0x([0-9A-F]{2})>")
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_UNREACHABLE = 1 << 60


class Vocabulary:
    """Special tokens, and rows of the model that the tokenizer does not use, have no bytes: text never holds them."""

    def __init__(
        self, tokenizer_json: str, size: int, ends: Iterable[int], spoken: Iterable[int] = ()
    ) -> None:
        """`spoken` are special tokens that do have bytes: those of their names."""
        self._tokenizer_json, self.size, self.ends, self._spoken = (
            tokenizer_json,
            size,
            tuple(ends),
            tuple(spoken),
        )
        self._tokenizer = Tokenizer.from_str(tokenizer_json)
        self._tokenizer.encode_special_tokens = True
        decoder = msgspec.json.decode(tokenizer_json, type=dict[str, msgspec.Raw])["decoder"]
        spell = _byte_level_bytes if b"ByteLevel" in bytes(decoder) else _sentencepiece_bytes
        self.leading_space = (
            self._tokenizer.decoder.decode(["\u2581a"]) == "a" if self._tokenizer.decoder else False
        )
        added = self._tokenizer.get_added_tokens_decoder()
        silent = {
            *self.ends,
            *(token for token in added if added[token].special and token not in self._spoken),
        }
        self.tokens = [b""] * size
        for piece, token in self._tokenizer.get_vocab().items():
            if token < size and token not in silent:
                self.tokens[token] = piece.encode() if token in added else spell(piece)
        self.encode = lru_cache(maxsize=1 << 13)(self._encode)
        self.fitting = cache(self._fitting)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Vocabulary, (self._tokenizer_json, self.size, self.ends, self._spoken)

    def warm(self) -> None:
        """Build the tables that are made on first use, so that no request is charged for them."""
        for table in ("longest_by_start", "first_bytes", "_plain_characters"):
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
        return {data[:2]: len(data) for data in sorted(self.by_bytes, key=len)}

    @cached_property
    def first_bytes(self) -> NDArray[np.int16]:
        """256 for a token without bytes."""
        return np.array([data[0] if data else 256 for data in self.tokens], np.int16)

    @cached_property
    def _plain_characters(self) -> NDArray[np.int32]:
        """How many characters each token begins before its first quote or backslash."""
        starts = (data.partition(b'"')[0].partition(b"\\")[0] for data in self.tokens)
        return np.array(
            [len(start.translate(None, _CONTINUATION_BYTES)) for start in starts], np.int32
        )

    def _fitting(self, room: int) -> NDArray[np.uint8]:
        """Return a bit for each token, which is clear if it overflows a JSON string with room for so many more."""
        return np.packbits(self._plain_characters <= room, bitorder="little")

    def _encode(self, data: bytes) -> tuple[int, ...]:
        """Return tokens that spell exactly `data`, the tokenizer's own if possible. Empty if there are none."""
        tokens = self._tokenizer.encode(data.decode(errors="ignore"), add_special_tokens=False).ids
        if (
            all(token < self.size for token in tokens)
            and b"".join(self.tokens[token] for token in tokens) == data
        ):
            return tuple(tokens)
        return Segmenter(self).tokens(data)


def _byte_level_bytes(piece: str) -> bytes:
    return piece.translate(_BYTE_LEVEL).encode("latin-1", errors="ignore")


def _sentencepiece_bytes(piece: str) -> bytes:
    byte = _BYTE_FALLBACK.fullmatch(piece)
    return bytes.fromhex(byte[1]) if byte else piece.replace("\u2581", " ").encode()


class Segmenter:
    """Spells texts in as few tokens as possible. It is quick on a text that ends as the previous one did."""

    def __init__(self, vocabulary: Vocabulary, banned: Container[int] = ()) -> None:
        self._vocabulary, self._banned = vocabulary, banned
        self._text = b""
        self._best = [
            (0, -1)
        ]  # for the suffix of each length, the fewest tokens and the first of them

    def count(self, text: bytes) -> int | None:
        shared = min(len(text), len(self._text))
        difference = int.from_bytes(text[len(text) - shared :]) ^ int.from_bytes(
            self._text[len(self._text) - shared :]
        )
        if difference:
            shared = ((difference & -difference).bit_length() - 1) // 8
        best, by_bytes, longest = (
            self._best,
            self._vocabulary.by_bytes,
            self._vocabulary.longest_by_start,
        )
        del best[shared + 1 :]
        self._text = text
        for length in range(shared + 1, len(text) + 1):
            start, choice = len(text) - length, (_UNREACHABLE, -1)
            for size in range(min(longest.get(text[start : start + 2], 1), length), 0, -1):
                if best[length - size][0] + 1 < choice[0]:
                    for token in by_bytes.get(text[start : start + size], ()):
                        if token not in self._banned:
                            choice = (best[length - size][0] + 1, token)
                            break
            best.append(choice)
        return best[-1][0] if best[-1][0] < _UNREACHABLE else None

    def tokens(self, text: bytes) -> tuple[int, ...]:
        found, left = [], len(text)
        for _ in range(self.count(text) or 0):
            found.append(self._best[left][1])
            left -= len(self._vocabulary.tokens[found[-1]])
        return tuple(found)
