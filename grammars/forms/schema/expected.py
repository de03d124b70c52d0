"""Which kinds of value each node expects, of those that a model may spell in other ways."""

from functools import cache

from castwell.grammars.cursor import Expected, ValueKind
from castwell.grammars.forms.kinds import kinds_matched_by
from castwell.grammars.forms.literals_reader import LiteralsReader
from castwell.grammars.forms.schema.graph import Graph, ScalarVariant
from castwell.grammars.forms.schema.numbers import NumberReader
from castwell.grammars.forms.schema.strings import StringReader


def find_expected(graph: Graph) -> dict[int, Expected]:
    """Nodes that expect none are left out."""
    kinds_of = cache(lambda reader: kinds_matched_by(reader.dfa))
    shared: dict[Expected, Expected] = {}
    by_node = {}
    for node, variants in enumerate(graph.live):
        readers = [variant.reader for variant in variants if isinstance(variant, ScalarVariant)]
        strings = [kinds_of(reader) for reader in readers if isinstance(reader, StringReader)]
        is_nullable = any(
            isinstance(reader, LiteralsReader) and b"null" in reader.texts for reader in readers
        )
        is_special = bool(strings) and all(strings)  # any other string may stay as it is written

        quoted: list[ValueKind] = []
        if is_special:
            quoted = [kind for kinds in strings for kind in kinds]
        if strings and is_nullable:
            quoted.append("absent" if is_special else "null")
        kinds: set[tuple[ValueKind, str]] = {(kind, '"') for kind in quoted}
        for reader in readers:
            if isinstance(reader, NumberReader):
                kinds.add(("integer" if reader.numbers.is_integer else "number", ""))
        if kinds:
            by_node[node] = shared.setdefault(frozenset(kinds), frozenset(kinds))
    return by_node
