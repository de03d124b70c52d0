"""The grammar that engines get for a schema: its structure, keys, listed values and character sets.

Lengths, ranges and counts are left to the cursor. They are what makes engines slow or wrong.
"""

from castwell.grammars.automata import chars
from castwell.grammars.automata.expr import (
    EMPTY,
    ROOT,
    Call,
    Chars,
    Expr,
    Lexeme,
    Repeat,
    Rules,
    Text,
    alt,
    optional,
    seq,
)
from castwell.grammars.forms.plain_readers import Literals
from castwell.grammars.forms.reader import Reader
from castwell.grammars.forms.schema.nodes import (
    ArrayVariant,
    Graph,
    Member,
    ObjectVariant,
    ScalarVariant,
)
from castwell.grammars.forms.schema.numbers import NumberReader
from castwell.grammars.forms.schema.strings import StringReader
from castwell.grammars.syntax.regex import parse_regex

_UNESCAPED = chars.invert(((0, 0x1F), (0x22, 0x22), (0x5C, 0x5C)))
_ESCAPE = parse_regex(r'\\(["\\/bfnrt]|u[0-9a-fA-F]{4})')
_SHARED: Rules = {
    "gap": Lexeme(parse_regex(r" |\n[ \t]*")),
    "integer": Lexeme(parse_regex(r"-?(0|[1-9]\d*)")),
    "number": Lexeme(parse_regex(r"-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?")),
}
_GAP = optional(Call("gap"))
_COMMA = seq(Text(","), _GAP)
_MOST_OPTIONAL = (
    6  # keeping more optional keys in order costs a parser time in the square of their number
)
_MOST_LITERALS = 200  # a longer list compiles slowly, and the cursor searches it by halves anyway


def sketch(graph: Graph) -> Rules:
    return _Sketcher(graph).rules


class _Sketcher:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._pending: list[int] = []
        self._alphabets: dict[chars.Ranges, Call] = {}
        self.rules = dict(_SHARED)
        self.rules[ROOT] = self._node(0)
        while self._pending:
            node = self._pending.pop()
            options = [
                self._scalar(variant.reader)
                if isinstance(variant, ScalarVariant)
                else self._array(variant)
                if isinstance(variant, ArrayVariant)
                else self._object(variant)
                for variant in graph.live[node]
            ]
            self.rules[f"node{node}"] = alt(*dict.fromkeys(options))

    def _node(self, node: int) -> Call:
        if (name := f"node{node}") not in self.rules:
            self.rules[name] = EMPTY
            self._pending.append(node)
        return Call(name)

    def _rule(self, body: Expr) -> Call:
        self.rules[name := f"part{len(self.rules)}"] = body
        return Call(name)

    def _scalar(self, reader: Reader) -> Expr:
        if isinstance(reader, NumberReader):
            return Call("integer" if reader.numbers.as_integer else "number")
        if isinstance(reader, Literals) and len(reader.texts) <= _MOST_LITERALS:
            texts = [Text(text.decode()) for text in reader.texts]
            return texts[0] if len(texts) == 1 else Lexeme(alt(*texts))
        if isinstance(reader, StringReader):
            return self._string(reader.dfa.alphabet())
        return alt(
            self._string(chars.EVERY), Call("number"), Text("true"), Text("false"), Text("null")
        )

    def _string(self, alphabet: chars.Ranges) -> Call:
        if alphabet not in self._alphabets:
            character = alt(Chars(chars.intersect(alphabet, _UNESCAPED)), _ESCAPE)
            self._alphabets[alphabet] = self._rule(
                Lexeme(seq(Text('"'), Repeat(character), Text('"')))
            )
        return self._alphabets[alphabet]

    def _array(self, variant: ArrayVariant) -> Expr:
        live = self._graph.live
        *prefix, rest = [
            [self._node(n) for n in item if n is not None and live[n]] for item in variant.items
        ]
        items: Expr | None = seq(alt(*rest), Repeat(seq(_COMMA, alt(*rest)))) if rest else None
        for nodes in reversed(prefix):
            items = (
                self._rule(seq(alt(*nodes), optional(_COMMA, items) if items else EMPTY))
                if nodes
                else None
            )
        return seq(Text("["), _GAP, optional(items, _GAP) if items else EMPTY, Text("]"))

    def _object(self, variant: ObjectVariant) -> Expr:
        live, required = self._graph.live, set(variant.required)
        others = [self._member(member) for member in variant.others if live[member.node]]
        if (
            sum(bool(live[member.node]) for member in variant.named) - len(required)
            > _MOST_OPTIONAL
        ):
            any_pair = self._rule(
                alt(*(self._member(m) for m in variant.named if live[m.node]), *others)
            )
            return seq(
                Text("{"), _GAP, optional(any_pair, Repeat(seq(_COMMA, any_pair)), _GAP), Text("}")
            )
        # Going backwards: `later` is what may follow a member, and `first` what may come when none has yet.
        later: Expr = Repeat(seq(_COMMA, other := self._rule(alt(*others)))) if others else EMPTY
        first = [seq(other, later)] if others else []
        for index, member in reversed(list(enumerate(variant.named))):
            if live[member.node]:
                pair, owed = self._member(member), index in required
                first = [seq(pair, later), *([] if owed else first)]
                later = self._rule(
                    seq(seq(_COMMA, pair) if owed else optional(_COMMA, pair), later)
                )
        members = Repeat(seq(alt(*first), _GAP), int(bool(required)), 1) if first else EMPTY
        return seq(Text("{"), _GAP, members, Text("}"))

    def _member(self, member: Member) -> Expr:
        return seq(self._scalar(member.key), Text(":"), _GAP, self._node(member.node))
