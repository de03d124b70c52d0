"""The form of a JSON Schema."""

import json
from typing import Any

import jsonschema_rs

from castwell.grammars import limits
from castwell.grammars.automata.expr import Rules
from castwell.grammars.constraint import TooComplexError, UnsatisfiableError
from castwell.grammars.cursor import Cursor, Form
from castwell.grammars.forms.schema.build import GraphBuilder
from castwell.grammars.forms.schema.cursor import JsonCursor
from castwell.grammars.forms.schema.document import ANY, Document, Not, escape_pointer
from castwell.grammars.forms.schema.nodes import ArrayVariant, ObjectVariant
from castwell.grammars.forms.schema.rewrite import Rewriter
from castwell.grammars.forms.schema.sketch import sketch

_ANNOTATIONS = (
    "title",
    "description",
    "default",
    "examples",
    "$schema",
    "$id",
    "$comment",
    "$defs",
    "definitions",
)


class JsonForm(Form):
    def __init__(self, source: str, extra_keys: bool) -> None:
        document = Document(source)
        built = _build(document, extra_keys)
        if (
            not built.graph.live[0] and not extra_keys
        ):  # perhaps it needs keys that it does not name
            built = _build(document, extra_keys=True)
        if not built.graph.live[0]:
            raise _why_empty(document, built)
        self._graph = built.graph

    def start(self) -> Cursor:
        return JsonCursor(self._graph, 0)

    def sketch(self) -> Rules:
        return sketch(self._graph)

    def warm(self) -> None:
        self._graph.validators.whole()

    def fault(self, text: str) -> str | None:
        try:
            self._graph.validators.whole().validate(
                json.loads(text, object_pairs_hook=_without_repeats)
            )
        except jsonschema_rs.ValidationError as error:
            return f"at #{''.join(f'/{escape_pointer(step)}' for step in error.instance_path)}: {error.message[:200]}"
        except ValueError as error:
            return str(error)
        return None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("an object has the same key twice")
    return members


def _build(document: Document, extra_keys: bool) -> GraphBuilder:
    checks = document.root if document.has_dynamic_scope else ANY
    try:
        return GraphBuilder(Rewriter(document), checks, extra_keys)
    except TooComplexError:  # negations can multiply along a recursion; as checks they cannot
        return GraphBuilder(Rewriter(document, growth=0), checks, extra_keys)


def _why_empty(document: Document, built: GraphBuilder) -> UnsatisfiableError | TooComplexError:
    """Follow required values down to one that nothing meets."""
    node, path, visited = 0, "", set()
    where = "#"
    while True:
        numbers = [term for term in built.terms[node] if not isinstance(term, Not)]
        where = document.where(numbers[0]) if numbers else where
        problem = f"no text meets the schema at {where}" + f" (for the value at {path})" * bool(
            path
        )
        if node in visited:
            return UnsatisfiableError(f"{problem}: it requires itself inside itself, without end")
        visited.add(node)
        variant = built.variants[node][0] if built.variants[node] else None
        needed: list[tuple[str | int, int]] = []
        if isinstance(variant, ObjectVariant):
            needed = [
                (json.loads(variant.named[at].spelled), variant.named[at].node)
                for at in variant.required
            ]
        elif isinstance(variant, ArrayVariant):
            needed = [
                (index, item.plain) for index, item in enumerate(variant.items[: variant.least])
            ]
        if not (empty := [(step, inner) for step, inner in needed if not built.graph.live[inner]]):
            break
        path, node = f"{path}/{escape_pointer(empty[0][0])}", empty[0][1]
    sizes = [len(built.graph.shortest[inner] or b"") for _, inner in needed]
    if isinstance(variant, ArrayVariant) and sizes:
        sizes.append((sizes[-1] + 1) * variant.least)
    if sum(sizes) > limits.SHORTEST_TEXT_BYTES:
        return TooComplexError(
            f"the shortest text at {where} is over {limits.SHORTEST_TEXT_BYTES:,} bytes"
        )
    keywords = [
        f"`{key}`"
        for number in numbers
        for key in document.schemas[number]
        if key not in _ANNOTATIONS
    ]
    cause = "no value could be found for" if variant and not variant.certain else "no value meets"
    return UnsatisfiableError(
        f"{problem}: {cause} {' and '.join(dict.fromkeys(keywords)) or '`false`'}"
    )
