"""Finds a request's stop strings in its output."""

from typing import NamedTuple

from castwell.grammars.decoding.guide import Guide


class Stop(NamedTuple):
    offset: int  # in the text's bytes
    string: str


class StopStrings:
    def __init__(
        self, strings: tuple[str, ...], guide: Guide, markup: tuple[str, ...] = ()
    ) -> None:
        """`markup` is those of the strings that end a text however short it is."""
        self._markup = [string.encode() for string in markup]
        self._encoded = [string.encode() for string in strings]
        self._first_bytes = {data[0] for data in self._encoded}
        self._guide = guide
        self.found: Stop | None = None

    def check_latest_token(self) -> None:
        """A stop string counts only if the text before it conforms."""
        if not self._encoded:
            return
        output = self._guide.output
        token_start = output.length_after(len(output.tokens) - 1)
        stops = []
        is_long_enough = len(output.tokens) > self._guide.ends.min_new_tokens
        for data in self._encoded if is_long_enough else self._markup:
            offset = output.text.find(data, max(token_start - len(data) + 1, len(output.given)))
            if offset >= 0 and self._conforms_up_to(offset):
                stops.append(Stop(offset, data.decode()))
        self.found = min(stops, default=None)

    def _conforms_up_to(self, offset: int) -> bool:
        compiled = self._guide.compiled
        if compiled is None:
            return True
        return compiled.form.fault(self._guide.output.converted(0, offset).decode()) is None

    def safe_length(self, start: int, end: int) -> int:
        """Return `end`, less whatever after `start` may be the beginning of a stop string."""
        text = self._guide.output.text
        longest = max(map(len, self._encoded), default=0)
        for offset in range(max(end - longest, start), end):
            if text[offset] not in self._first_bytes:
                continue
            if any(data.startswith(text[offset:end]) for data in self._encoded):
                return offset
        return end
