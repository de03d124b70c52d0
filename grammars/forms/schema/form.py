"""The form of a JSON Schema."""

import json

import jsonschema_rs

from castwell.grammars.automata.expr import Rules
from castwell.grammars.constraint import TooComplexError
from castwell.grammars.cursor import Cursor, Expected, Form
from castwell.grammars.forms.schema.build import GraphBuilder
from castwell.grammars.forms.schema.cursor import JsonCursor
from castwell.grammars.forms.schema.document import Document
from castwell.grammars.forms.schema.expected import find_expected
from castwell.grammars.forms.schema.graph import ROOT_NODE
from castwell.grammars.forms.schema.marks import find_marks
from castwell.grammars.forms.schema.pointers import pointer_to
from castwell.grammars.forms.schema.refusal import explain_refusal
from castwell.grammars.forms.schema.rewrite import Rewriter
from castwell.grammars.forms.schema.sketch import sketch
from castwell.grammars.forms.schema.terms import ANY

_MAX_MESSAGE_CHARACTERS = 200


class JsonForm(Form):
    def __init__(self, source: str, extra_keys: bool) -> None:
        """`extra_keys` allows other keys in an object that lists some and is silent on the rest."""
        document = Document(source)
        built = _build(document, extra_keys)
        if not built.graph.live[ROOT_NODE] and not extra_keys:
            built = _build(document, extra_keys=True)  # perhaps it needs keys that it does not name
        if not built.graph.live[ROOT_NODE]:
            raise explain_refusal(document, built)
        self.graph = built.graph
        self.graph.expected = find_expected(self.graph)
        self.graph.marks = find_marks(document, built.terms)

    def start(self) -> Cursor:
        return JsonCursor(self.graph, ROOT_NODE)

    def sketch(self) -> Rules:
        return sketch(self.graph)

    def all_expected(self) -> set[Expected]:
        return set(self.graph.expected.values())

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


def _build(document: Document, extra_keys: bool) -> GraphBuilder:
    root_checks = document.root if document.has_dynamic_scope else ANY
    try:
        return GraphBuilder(Rewriter(document), root_checks, extra_keys)
    except TooComplexError:  # negations can multiply along a recursion; as checks they cannot
        return GraphBuilder(Rewriter(document, max_growth=0), root_checks, extra_keys)
