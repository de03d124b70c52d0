"""The form of a JSON Schema."""

import json

import jsonschema_rs

from castwell.grammars.automata.expr import Rules
from castwell.grammars.cursor import NOTHING_EXPECTED, Cursor, Expected, Form
from castwell.grammars.forms.schema.cursor import JsonCursor
from castwell.grammars.forms.schema.document import Document
from castwell.grammars.forms.schema.expected import EVERY_KIND
from castwell.grammars.forms.schema.graph import ROOT_NODE
from castwell.grammars.forms.schema.keywords import check_patterns
from castwell.grammars.forms.schema.lazy import LazyGraph
from castwell.grammars.forms.schema.pointers import pointer_to
from castwell.grammars.forms.schema.refusal import explain_refusal
from castwell.grammars.forms.schema.sketch import sketch

_MAX_MESSAGE_CHARACTERS = 200


class JsonForm(Form):
    def __init__(self, source: str, extra_keys: bool) -> None:
        """`extra_keys` allows other keys in an object that lists some and is silent on the rest."""
        document = Document(source)
        graph = LazyGraph(document, extra_keys)
        if not graph[ROOT_NODE].live and not extra_keys:
            graph = LazyGraph(document, extra_keys=True)  # it may need keys that it does not name
        if not graph[ROOT_NODE].live:
            raise explain_refusal(document, graph)

        self.graph = graph.build_ahead()
        if isinstance(self.graph, LazyGraph):
            self._all_expected = {EVERY_KIND}
            check_patterns(document)
        else:
            expected = {node.expected for node in self.graph.values()}
            self._all_expected = expected - {NOTHING_EXPECTED}

    @property
    def grown_bytes(self) -> int:
        return self.graph.grown_bytes

    def start(self) -> Cursor:
        return JsonCursor(self.graph, ROOT_NODE)

    def sketch(self) -> Rules:
        return sketch(self.graph)

    def all_expected(self) -> set[Expected]:
        return self._all_expected

    def warm(self) -> None:
        self.graph.validators.whole()

    def fault(self, text: str) -> str | None:
        try:
            validator = self.graph.validators.whole()
            validator.validate(json.loads(text, object_pairs_hook=_without_repeats))
        except jsonschema_rs.ValidationError as error:
            message = error.message[:_MAX_MESSAGE_CHARACTERS]
            return f"at #{pointer_to(error.instance_path)}: {message}"
        except ValueError as error:
            return str(error)
        return None


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("an object has the same key twice")
    return members
