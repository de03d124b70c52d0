"""Builds a schema's graph a node at a time, so that a text pays only for the values near it."""

import threading
from typing import Any

from castwell.grammars import limits
from castwell.grammars.constraint import TooComplexError
from castwell.grammars.forms.schema.build import VariantBuilder
from castwell.grammars.forms.schema.document import Document
from castwell.grammars.forms.schema.expected import find_expected
from castwell.grammars.forms.schema.graph import ROOT_NODE, Graph, Node, ScalarVariant
from castwell.grammars.forms.schema.marks import find_marks, has_marks
from castwell.grammars.forms.schema.shortest import TextFinder
from castwell.grammars.search import Fuel

_ROOT_FUEL = 60_000  # without a text for the root, the schema is refused
_NODE_FUEL = 10_000  # other nodes may be built in the middle of a step
_EFFORT_AHEAD = 20_000
_BYTES_PER_EFFORT = 300


class LazyGraph(Graph):
    """A node is built when it is first asked for, and never changes after.

    In the worker the step loop builds, and so does a tenant's thread that reads a begun answer.
    The loop's timer can stop it at any statement, so new nodes are added all at once, last.
    """

    def __init__(self, document: Document, extra_keys: bool) -> None:
        super().__init__(document.validators)
        self.builder = VariantBuilder(document, extra_keys)
        self._document = document
        self._has_marks = has_marks(document)
        self._fuel_spent = 0
        self._effort_when_loaded = 0
        self._lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._lock = threading.RLock()
        self._effort_when_loaded = self.builder.effort

    @property
    def grown_bytes(self) -> int:
        return (self.builder.effort - self._effort_when_loaded) * _BYTES_PER_EFFORT

    def __missing__(self, node: int) -> Node:
        with self._lock:
            if node not in self:
                self._build(node)
        return self[node]

    def _build(self, node: int) -> None:
        granted = _ROOT_FUEL if node == ROOT_NODE else _NODE_FUEL
        fuel = Fuel(granted)
        finder = TextFinder(self, self.builder.variants, fuel)
        self.builder.begin()
        try:
            finder.find(node)
        except RecursionError:
            raise TooComplexError(f"the schema is nested more than {limits.NESTING} deep") from None
        self._fuel_spent += granted - fuel.left
        self.update({number: self._annotated(number, found) for number, found in finder.items()})

    def _annotated(self, number: int, node: Node) -> Node:
        node = node._replace(expected=find_expected(node.live))
        if self._has_marks:
            return node._replace(marks=find_marks(self._document, self.builder.terms[number]))
        return node

    def build_ahead(self) -> Graph:
        """Build outer values first, while that is cheap. An engine is told only of these.

        Most schemas have no others. Then return a plain graph, without all that building took.
        """
        reached = [ROOT_NODE]
        seen = {ROOT_NODE}
        for node in reached:  # grows as it goes
            if node not in self and self.builder.effort + self._fuel_spent > _EFFORT_AHEAD:
                return self
            for variant in self[node].live:
                if isinstance(variant, ScalarVariant):
                    continue
                unseen = [each for each in dict.fromkeys(variant.inner_nodes()) if each not in seen]
                seen.update(unseen)
                reached += unseen
        whole = Graph(self.validators)
        whole.update({node: self[node] for node in reached})
        return whole
