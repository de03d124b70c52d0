"""Finds which choices of a `oneOf` could share a value, without comparing every pair.

Large unions are of constants, or of objects that one key tells apart. Such values are *labels*.
"""

from collections import defaultdict
from collections.abc import Callable

from castwell.grammars.forms.schema.alternatives import Alternatives, CircularError
from castwell.grammars.forms.schema.terms import Terms
from castwell.grammars.forms.schema.value_sets import Arrays, Constants, Objects, ValueSet


class Rivals:
    def __init__(
        self, choices: list[Alternatives], rewrite: Callable[[Terms], Alternatives]
    ) -> None:
        self._choices = choices
        self._rewrite = rewrite
        self._indexes: dict[tuple[type, str], _Index] = {}

    def of(self, values: ValueSet) -> list[int]:
        """Return the index of each choice that may overlap `values`, and perhaps of others."""
        keys = [""]
        if isinstance(values, Objects):
            keys += [name for name in values.named if name in values.required]
        found = []
        for key in keys:
            labels = self._labels(values, key)
            if labels is not None or not key:
                found.append(self._index(_kind(values), key).choices_for(labels))
        fewest = min(found, key=len)
        return sorted(fewest)

    def _index(self, kind: type, key: str) -> _Index:
        if (kind, key) not in self._indexes:
            index = _Index()
            for number, alternatives in enumerate(self._choices):
                for values, _ in alternatives:
                    if _kind(values) is kind:
                        index.add(number, self._labels(values, key))
            self._indexes[kind, key] = index
        return self._indexes[kind, key]

    def _labels(self, values: ValueSet, key: str) -> set[object] | None:
        """Return the constants that a scalar, or an object's `key`, can be, if it must be one."""
        sets = [values]
        if key and isinstance(values, Objects):
            try:
                sets = [inner for inner, _ in self._rewrite(values.value(key))]
            except CircularError:
                return None
        labels: set[object] = set()
        for each in sets:
            if not isinstance(each, Constants):
                return None
            labels.update(each.by_identity)
        return labels


class _Index:
    def __init__(self) -> None:
        self._all: set[int] = set()
        self._unlabelled: set[int] = set()
        self._by_label = defaultdict[object, set[int]](set)

    def add(self, choice: int, labels: set[object] | None) -> None:
        self._all.add(choice)
        if labels is None:
            self._unlabelled.add(choice)
        for label in labels or ():
            self._by_label[label].add(choice)

    def choices_for(self, labels: set[object] | None) -> set[int]:
        if labels is None:
            return self._all
        return self._unlabelled.union(*(self._by_label[label] for label in labels))


def _kind(values: ValueSet) -> type:
    """Sets of different kinds never overlap."""
    if isinstance(values, Objects | Arrays):
        return type(values)
    return Constants
