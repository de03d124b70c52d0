"""Cuts an output into a stream's deltas."""

import codecs

from castwell.grammars.decoding.guide import Guide
from castwell.models.engine.stop_strings import StopStrings
from castwell.models.protocol import Delta, TokenScore

_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


class Stream:
    def __init__(self, guide: Guide, stop_strings: StopStrings) -> None:
        self._guide = guide
        self._stop_strings = stop_strings
        self._decoder = _Utf8Decoder(errors="replace")
        self._sent_bytes = len(guide.output.given)
        self._sent_fields = 0
        self._sent_tokens = 0

    def delta(self, request_id: str, scores: list[TokenScore], is_last: bool) -> Delta | None:
        """Return the whole characters and the values that are new and can no longer be undone."""
        output = self._guide.output
        release = self._guide.release
        token_count = release.release_all() if is_last else release.release_safe()
        length = output.length_after(token_count)
        if self._stop_strings.found:
            length = self._stop_strings.found.offset
        elif not is_last:
            length = self._stop_strings.safe_length(self._sent_bytes, length)
            length = output.decided_length(token_count, length)

        # Only free text can end in the middle of a character.
        flush = is_last and self._guide.compiled is None
        text = self._decoder.decode(output.converted(self._sent_bytes, length), final=flush)
        fields = output.cursor_after(token_count).fields(self._sent_fields, ended=is_last)
        new_scores = scores[self._sent_tokens : token_count]
        self._sent_bytes = max(length, len(output.given))
        self._sent_fields += len(fields)
        self._sent_tokens = token_count

        values = [
            (pointer, output.converted(start, end).decode())
            for pointer, start, end in fields
            if pointer
        ]
        if not (text or values or new_scores):
            return None
        return Delta(request_id, text, values, new_scores)
