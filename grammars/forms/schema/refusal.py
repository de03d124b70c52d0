"""Says why no text was found for a schema."""

import json

from castwell.grammars import limits
from castwell.grammars.constraint import ConstraintError, TooComplexError, UnsatisfiableError
from castwell.grammars.forms.schema.dialects import ANNOTATIONS
from castwell.grammars.forms.schema.document import Document
from castwell.grammars.forms.schema.graph import (
    ROOT_NODE,
    ArrayVariant,
    Graph,
    ObjectVariant,
    Variant,
)
from castwell.grammars.forms.schema.lazy import LazyGraph
from castwell.grammars.forms.schema.pointers import pointer_to


def explain_refusal(document: Document, graph: LazyGraph) -> ConstraintError:
    """Follow required values down to one that nothing meets."""
    node = ROOT_NODE
    path: list[str | int] = []
    where = "#"
    visited = set()
    while True:
        subschemas = [term for term in graph.builder.terms[node] if isinstance(term, int)]
        if subschemas:
            where = document.where(subschemas[0])
        if node in visited:
            return _unsatisfiable(where, path, "it requires itself inside itself, without end")
        visited.add(node)
        variant = next(iter(graph.builder.variants(node)), None)
        required = _required_values(variant)
        impossible = [(step, inner) for step, inner in required if not graph[inner].live]
        if not impossible:
            break
        step, node = impossible[0]
        path.append(step)

    if _required_bytes(graph, variant) > limits.SHORTEST_TEXT_BYTES:
        return TooComplexError(
            f"the shortest text at {where} is over {limits.SHORTEST_TEXT_BYTES:,} bytes"
        )
    keywords = _list_keywords(document, subschemas)
    if variant and not variant.is_certain:
        return _unsatisfiable(where, path, f"no value could be found for {keywords}")
    return _unsatisfiable(where, path, f"no value meets {keywords}")


def _required_values(variant: Variant | None) -> list[tuple[str | int, int]]:
    """Return the key or index, and the node, of the values that a container must have."""
    if isinstance(variant, ObjectVariant):
        members = [variant.named[index] for index in variant.required]
        return [(json.loads(member.spelled_key), member.node) for member in members]
    if isinstance(variant, ArrayVariant):
        return [(index, item.plain) for index, item in enumerate(variant.items[: variant.min_size])]
    return []


def _required_bytes(graph: Graph, variant: Variant | None) -> int:
    sizes = [len(graph[node].shortest or b"") for _, node in _required_values(variant)]
    if isinstance(variant, ArrayVariant) and sizes:  # the last item repeats, each with a comma
        sizes.append((sizes[-1] + 1) * variant.min_size)
    return sum(sizes)


def _list_keywords(document: Document, subschemas: list[int]) -> str:
    keywords = [keyword for number in subschemas for keyword in document.schemas[number]]
    quoted = [f"`{keyword}`" for keyword in dict.fromkeys(keywords) if keyword not in ANNOTATIONS]
    return " and ".join(quoted) or "`false`"


def _unsatisfiable(where: str, path: list[str | int], cause: str) -> UnsatisfiableError:
    if path:
        where += f" (for the value at {pointer_to(path)})"
    return UnsatisfiableError(f"no text meets the schema at {where}: {cause}")
