"""A source is a set of spellings that may stand for one kind of value."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from castwell.grammars.forms.literals_reader import LiteralsReader
from castwell.grammars.forms.reader import Reader

_COMPLETIONS_TRIED = 64


class Meaning[T](NamedTuple):
    """What a spelling may stand for. The first value that the constraint allows is taken."""

    values: tuple[T, ...]
    is_sure: bool = True  # if not, the spelling is ambiguous wherever two values are allowed
    # Whether it may be several numbers, as `3,4` may. That matters only in an array.
    is_list: Literal["no", "maybe", "yes"] = "no"

    def with_values[U](self, values: Iterable[U]) -> Meaning[U]:
        return Meaning(tuple(values), self.is_sure, self.is_list)


Texts = tuple[bytes, ...]  # the ways to write one value for the constraint, the best first


class Source(ABC):
    reader: Reader  # of the spellings, with their quotes if they have any
    is_open_ended = False  # whether a spelling may be finished in more ways than `completions`

    @abstractmethod
    def meaning(self, spelling: bytes) -> Meaning[Texts] | None: ...

    def completions(self, state: Any) -> list[bytes]:
        """Return some ways to finish a spelling."""
        return [self.reader.ending(state) or b""]


class TableSource(Source):
    def __init__(self, meanings: dict[bytes, Meaning[Texts]]) -> None:
        self._meanings = meanings
        self.reader: LiteralsReader = LiteralsReader(meanings)

    def meaning(self, spelling: bytes) -> Meaning[Texts] | None:
        return self._meanings.get(spelling)

    def completions(self, state: bytes) -> list[bytes]:
        texts = self.reader.starting_with(state, _COMPLETIONS_TRIED)
        return sorted((text[len(state) :] for text in texts), key=len)
