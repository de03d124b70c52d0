"""The grammar that engines get for a schema: its structure, keys, constants and character sets.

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
from castwell.grammars.forms.literals_reader import LiteralsReader
from castwell.grammars.forms.reader import Reader
from castwell.grammars.forms.schema.graph import (
    ROOT_NODE,
    ArrayVariant,
    Graph,
    Member,
    ObjectVariant,
    ScalarVariant,
    Variant,
)
from castwell.grammars.forms.schema.numbers import NumberReader
from castwell.grammars.forms.schema.strings import StringReader
from castwell.grammars.syntax.regex import parse_regex

_UNESCAPED = chars.invert(((0, 0x1F), (0x22, 0x22), (0x5C, 0x5C)))  # not controls, " or \
_ESCAPE = parse_regex(r'\\(["\\/bfnrt]|u[0-9a-fA-F]{4})')
_SHARED_RULES: Rules = {
    "gap": Lexeme(parse_regex(r" |\n[ \t]*")),
    "integer": Lexeme(parse_regex(r"-?(0|[1-9]\d*)")),
    "number": Lexeme(parse_regex(r"-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?")),
}
_GAP = optional(Call("gap"))
_COMMA = seq(Text(","), _GAP)
_MAX_LITERALS = 200  # a longer list compiles slowly, and the cursor searches it by halves anyway


def sketch(graph: Graph) -> Rules:
    return _Sketcher(graph).write_rules()


class _Sketcher:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._rules = dict(_SHARED_RULES)
        self._pending: list[int] = []  # nodes that are called, but have no rule yet
        self._strings: dict[chars.Ranges, Call] = {}  # by their alphabet

    def write_rules(self) -> Rules:
        self._rules[ROOT] = self._node(ROOT_NODE)
        while self._pending:
            node = self._pending.pop()
            choices = [self._variant(variant) for variant in self._graph[node].live]
            self._rules[f"node{node}"] = alt(*dict.fromkeys(choices))
        return self._rules

    def _may_come(self, node: int) -> bool:
        return node not in self._graph or bool(self._graph[node].live)

    def _any_value(self) -> Call:
        value = Call("any")
        if value.rule not in self._rules:
            member = seq(self._string(chars.EVERY), Text(":"), _GAP, value)
            members = optional(member, Repeat(seq(_COMMA, member)), _GAP)
            items = optional(value, Repeat(seq(_COMMA, value)), _GAP)
            self._rules[value.rule] = alt(
                self._any_scalar(),
                seq(Text("{"), _GAP, members, Text("}")),
                seq(Text("["), _GAP, items, Text("]")),
            )
        return value

    def _node(self, node: int) -> Call:
        if node not in self._graph:  # asking for it would build it
            return self._any_value()
        name = f"node{node}"
        if name not in self._rules:
            self._rules[name] = EMPTY
            self._pending.append(node)
        return Call(name)

    def _add_rule(self, body: Expr) -> Call:
        name = f"part{len(self._rules)}"
        self._rules[name] = body
        return Call(name)

    def _variant(self, variant: Variant) -> Expr:
        if isinstance(variant, ScalarVariant):
            return self._scalar(variant.reader)
        if isinstance(variant, ArrayVariant):
            return seq(Text("["), _GAP, self._items(variant), Text("]"))
        return seq(Text("{"), _GAP, self._members(variant), Text("}"))

    def _scalar(self, reader: Reader) -> Expr:
        if isinstance(reader, NumberReader):
            return Call("integer" if reader.numbers.is_integer else "number")
        if isinstance(reader, StringReader):
            return self._string(reader.dfa.used_characters())
        if isinstance(reader, LiteralsReader) and len(reader.texts) <= _MAX_LITERALS:
            texts = [Text(text.decode()) for text in reader.texts]
            if len(texts) == 1:
                return texts[0]
            return Lexeme(alt(*texts))
        return self._any_scalar()

    def _any_scalar(self) -> Expr:
        any_string = self._string(chars.EVERY)
        return alt(any_string, Call("number"), Text("true"), Text("false"), Text("null"))

    def _string(self, alphabet: chars.Ranges) -> Call:
        if alphabet not in self._strings:
            character = alt(Chars(chars.intersect(alphabet, _UNESCAPED)), _ESCAPE)
            string = Lexeme(seq(Text('"'), Repeat(character), Text('"')))
            self._strings[alphabet] = self._add_rule(string)
        return self._strings[alphabet]

    def _items(self, variant: ArrayVariant) -> Expr:
        choices_by_index = []
        for item in variant.items:
            choices_by_index.append(
                [self._node(node) for node in item.nodes() if self._may_come(node)]
            )
        *prefix, rest = choices_by_index
        # Going backwards, `items` is those from some index on, or None if the array ends before it.
        items: Expr | None = None
        if rest:
            items = seq(alt(*rest), Repeat(seq(_COMMA, alt(*rest))))
        for choices in reversed(prefix):
            if not choices:
                items = None
            elif items is None:
                items = self._add_rule(seq(alt(*choices), EMPTY))
            else:
                items = self._add_rule(seq(alt(*choices), optional(_COMMA, items)))
        if items is None:
            return EMPTY
        return optional(items, _GAP)

    def _members(self, variant: ObjectVariant) -> Expr:
        """An optional member may repeat here, as no small grammar remembers which have come."""
        required = set(variant.required)
        parts: list[Expr] = []
        unlisted = variant.named[variant.listed_count :]
        # All that may come so far. An unlisted member may come anywhere, so it counts as optional.
        optional_members = [self._member(each) for each in unlisted if self._may_come(each.node)]
        for index, member in enumerate(variant.named[: variant.listed_count]):
            if not self._may_come(member.node):
                continue
            if index not in required:
                optional_members.append(self._member(member))
                continue
            if parts:
                parts.append(_COMMA)
            if len(optional_members) > 1:
                optional_members = [self._add_rule(alt(*optional_members))]
            if optional_members:
                parts.append(Repeat(seq(optional_members[0], _COMMA)))
            parts.append(self._member(member))

        others = [member for member in variant.others if self._may_come(member.node)]
        optional_members += map(self._member, others)
        if not optional_members:
            return seq(*parts, _GAP) if parts else EMPTY
        any_optional = self._add_rule(alt(*optional_members))
        more = Repeat(seq(_COMMA, any_optional))
        if parts:
            return seq(*parts, more, _GAP)
        return optional(any_optional, more, _GAP)

    def _member(self, member: Member) -> Expr:
        return seq(self._scalar(member.key_reader), Text(":"), _GAP, self._node(member.node))
