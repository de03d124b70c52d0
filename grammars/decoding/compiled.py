"""A constraint that is ready for decoding."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from castwell.grammars.cursor import Cursor, Form
from castwell.grammars.engines import EngineName, Matcher


@dataclass(eq=False)
class Compiled:
    form: Form
    engine: EngineName
    new_matcher: Callable[[], Matcher]
    min_tokens: int
    size: int  # an estimate, in bytes

    @cached_property
    def start(self) -> Cursor:
        return self.form.start()
