"""Readers made of other readers."""

from typing import Any

from castwell.grammars.forms.reader import Reader

_Threads = tuple[tuple[int, Any], ...]  # for each way to read the text so far: a part and its state


class Either(Reader):
    def __init__(self, *parts: Reader) -> None:
        self._parts = parts
        self.start: _Threads = tuple((index, part.start) for index, part in enumerate(parts))

    def step(self, state: _Threads, byte: int) -> _Threads | None:
        return _stepped(self._parts, state, byte) or None

    def ending(self, state: _Threads) -> bytes:
        return min((self._parts[index].ending(inner) or b"" for index, inner in state), key=len)

    def is_accepting(self, state: _Threads) -> bool:
        return any(self._parts[index].is_accepting(inner) for index, inner in state)


class Chain(Reader):
    """Reads its parts one after another. None of them may accept the empty text."""

    def __init__(self, *parts: Reader) -> None:
        self._parts = parts
        self.start: _Threads = ((0, parts[0].start),)

    def step(self, state: _Threads, byte: int) -> _Threads | None:
        parts = self._parts
        threads = _stepped(parts, state, byte)
        for index, inner in threads:
            if index + 1 < len(parts) and parts[index].is_accepting(inner):
                threads += ((index + 1, parts[index + 1].start),)
        return threads or None

    def ending(self, state: _Threads) -> bytes:
        endings = []
        for index, inner in state:
            later = [part.ending(part.start) or b"" for part in self._parts[index + 1 :]]
            endings.append(b"".join([self._parts[index].ending(inner) or b"", *later]))
        return min(endings, key=len)

    def is_accepting(self, state: _Threads) -> bool:
        last = len(self._parts) - 1
        return any(
            index == last and self._parts[last].is_accepting(inner) for index, inner in state
        )


def _stepped(parts: tuple[Reader, ...], threads: _Threads, byte: int) -> _Threads:
    stepped = []
    for index, state in threads:
        following = parts[index].step(state, byte)
        if following is not None:
            stepped.append((index, following))
    return tuple(stepped)
