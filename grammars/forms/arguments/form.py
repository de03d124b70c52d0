"""The form of a JSON Schema whose object the model writes in a syntax of its own."""

import json

from castwell.grammars.constraint import ArgumentSyntax, UnsatisfiableError
from castwell.grammars.cursor import Cursor
from castwell.grammars.forms.arguments.cursor import ArgumentsCursor
from castwell.grammars.forms.arguments.moves import transcoder_for
from castwell.grammars.forms.schema.form import JsonForm


class ArgumentsForm(JsonForm):
    has_masks = False

    def __init__(self, source: str, extra_keys: bool, syntax: ArgumentSyntax) -> None:
        if syntax.sorts_keys:  # the cursor asks for keys in the schema's order
            source = with_sorted_keys(source)
        super().__init__(source, extra_keys)
        self._syntax = syntax

    def as_written(self, start: Cursor) -> Cursor:
        in_object = start.advance(b"{")
        if in_object is None:
            raise UnsatisfiableError("this model can only write arguments that are an object")
        return ArgumentsCursor.at_start(transcoder_for(self._syntax), in_object)


def with_sorted_keys(text: str) -> str:
    """Sort a JSON text's keys as Jinja's `dictsort` does."""

    def in_order(pairs: list[tuple[str, object]]) -> dict[str, object]:
        return dict(sorted(pairs, key=lambda pair: pair[0].lower()))

    return json.dumps(json.loads(text, object_pairs_hook=in_order), ensure_ascii=False)
