"""The JSON Schemas inside a grammar. Each keeps its own form, which the grammar calls as a rule."""

from typing import NamedTuple

from castwell.grammars.automata.expr import Call
from castwell.grammars.constraint import UnsatisfiableError
from castwell.grammars.cursor import Form
from castwell.grammars.forms.schema.form import JsonForm
from castwell.grammars.search import Fuel, endings

_SHORTEST_TEXT_FUEL = 60_000


class InlineSchema(NamedTuple):
    call: Call
    form: Form
    shortest_text: str  # that passes every check


class InlineSchemas:
    def __init__(self, extra_keys: bool) -> None:
        self._extra_keys = extra_keys
        self.by_source: dict[str, InlineSchema] = {}

    def embed(self, source: str) -> Call:
        if source not in self.by_source:
            form = JsonForm(source, self._extra_keys)
            shortest = next(endings(form.start(), Fuel(_SHORTEST_TEXT_FUEL)), None)
            if shortest is None:
                raise UnsatisfiableError("no text could be found that meets the schema")
            call = Call(f"%json {len(self.by_source)}")
            self.by_source[source] = InlineSchema(call, form, shortest.decode())
        return self.by_source[source].call
