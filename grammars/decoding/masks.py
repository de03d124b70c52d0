"""Token masks for one output. A mask may allow too much: `Guide.offer` has the last word."""

import numpy as np
from numpy.typing import NDArray

from castwell.grammars.cursor import Cursor
from castwell.grammars.decoding.matcher import Bitmask, LazyMatcher, bitmask_words
from castwell.grammars.decoding.output import Output

Mask = NDArray[np.bool_]


class Masks:
    def __init__(
        self, output: Output, matcher: LazyMatcher, also_allowed: list[int], stop_tokens: list[int]
    ) -> None:
        self._stop_tokens = stop_tokens
        self._also_allowed = also_allowed
        self._output = output
        self._vocabulary = output.vocabulary
        self._matcher = matcher
        self._given_tokens: tuple[int, ...] = ()
        if output.text:
            self._given_tokens = self._vocabulary.encode_uncached(bytes(output.text))
        # These spell the text, with its values converted.
        self._converted_tokens = list(self._given_tokens)
        self._tokens_converted = 0  # how many of the output's tokens those stand for
        self.are_loose = False  # one has allowed many tokens where the cursor allows few

    def compute_mask(self) -> Mask | None:
        """Return the engine's view of what may come next, if it has one."""
        size = self._vocabulary.size
        bitmask = np.empty(bitmask_words(size), np.int32)
        if not self.fill_bitmask(bitmask, [], self._output.cursor):
            return None
        return np.unpackbits(bitmask.view(np.uint8), count=size, bitorder="little").view(bool)

    def fill_bitmask(self, bitmask: Bitmask, draft: list[int], cursor: Cursor) -> bool:
        """Write the mask at `cursor`, which the draft leads to. Return False if there is none."""
        if self._output.drops_next_space:  # the engine knows nothing of that space
            return False
        if not self._engine_can_follow(cursor):
            return False
        if not self._matcher.fill(bitmask, self._tokens_for_engine(), draft):
            return False

        octets = bitmask.view(np.uint8)
        characters_left = cursor.characters_left
        if characters_left is not None:  # engines are not told of lengths
            fitting = self._vocabulary.fitting_mask(characters_left)
            octets[: len(fitting)] &= fitting

        for token in self._also_allowed:
            index, bit = divmod(token, 8)
            octets[index] |= 1 << bit

        may_end = cursor.is_accepting
        for token in self._vocabulary.end_tokens:
            index, bit = divmod(token, 8)
            if may_end:
                octets[index] |= 1 << bit
            else:
                octets[index] &= 0xFF ^ (1 << bit)
        if may_end:
            for token in self._stop_tokens:
                index, bit = divmod(token, 8)
                octets[index] |= 1 << bit
        return True

    def _engine_can_follow(self, cursor: Cursor) -> bool:
        """It reads converted text, and is fed a draft as it is written."""
        current = self._output.cursor
        is_decided = cursor.undecided_from is None and current.undecided_from is None
        return is_decided and cursor.latest_conversion is current.latest_conversion

    def _tokens_for_engine(self) -> list[int]:
        """Each result extends the last."""
        output = self._output
        done = self._tokens_converted
        start = output.length_after(done)
        if output.conversions(start):
            tokens = self._vocabulary.encode_uncached(output.converted(start))
        elif output.drops_space and not done:
            first_without_space = bytes(output.text[: output.length_after(1)])
            tokens = (*self._vocabulary.encode(first_without_space), *output.tokens[1:])
        else:
            tokens = tuple(output.tokens[done:])
        self._converted_tokens += tokens
        self._tokens_converted = len(output.tokens)
        return self._converted_tokens

    def compute_first_byte_mask(self) -> Mask:
        """Return the tokens that begin with a byte which the cursor allows. It needs no engine."""
        cursor = self._output.cursor
        allowed = [cursor.advance(bytes((byte,))) is not None for byte in range(256)]
        if self._output.drops_next_space:
            allowed[ord(" ")] = True
        allowed.append(cursor.is_accepting)  # for tokens without bytes
        mask: Mask = np.array(allowed)[self._vocabulary.first_bytes]
        if cursor.is_accepting:
            mask[self._stop_tokens] = True
        return mask

    def reset(self) -> None:
        """Call this when tokens have been taken back."""
        self._matcher.reset()
        self._converted_tokens = list(self._given_tokens)
        self._tokens_converted = 0
