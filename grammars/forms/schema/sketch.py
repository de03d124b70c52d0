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
# Keeping more optional keys in order costs a parser time in the square of their number.
_MAX_OPTIONAL_KEYS = 6
_MAX_LITERALS = 200  # a longer list compiles slowly, and the cursor searches it by halves anyway


def sketch(graph: Graph) -> Rules:
    return _Sketcher(graph).write_rules()


class _Sketcher:
    def __init__(self, graph: Graph) -> None:
        self._live = graph.live
        self._rules = dict(_SHARED_RULES)
        self._pending: list[int] = []  # nodes that are called, but have no rule yet
        self._strings: dict[chars.Ranges, Call] = {}  # by their alphabet

    def write_rules(self) -> Rules:
        self._rules[ROOT] = self._node(ROOT_NODE)
        while self._pending:
            node = self._pending.pop()
            choices = [self._variant(variant) for variant in self._live[node]]
            self._rules[f"node{node}"] = alt(*dict.fromkeys(choices))
        return self._rules

    def _node(self, node: int) -> Call:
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
            choices_by_index.append([self._node(node) for node in item.nodes() if self._live[node]])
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
        others = [self._member(member) for member in variant.others if self._live[member.node]]
        named = [member for member in variant.named if self._live[member.node]]
        if len(named) - len(variant.required) <= _MAX_OPTIONAL_KEYS:
            return self._members_in_order(variant, others)
        any_member = self._add_rule(alt(*map(self._member, named), *others))
        return optional(any_member, Repeat(seq(_COMMA, any_member)), _GAP)

    def _members_in_order(self, variant: ObjectVariant, others: list[Expr]) -> Expr:
        # Going backwards: `later` is what may follow a member, and `openings` what may come when
        # none has yet.
        later: Expr = EMPTY
        openings = []
        if others:
            other = self._add_rule(alt(*others))
            later = Repeat(seq(_COMMA, other))
            openings = [seq(other, later)]
        required = set(variant.required)
        for index, member in reversed(list(enumerate(variant.named))):
            if not self._live[member.node]:
                continue
            pair = self._member(member)
            if index in required:
                openings = [seq(pair, later)]
                later = self._add_rule(seq(seq(_COMMA, pair), later))
            else:
                openings = [seq(pair, later), *openings]
                later = self._add_rule(seq(optional(_COMMA, pair), later))
        if not openings:
            return EMPTY
        if required:
            return Repeat(seq(alt(*openings), _GAP), 1, 1)
        return optional(alt(*openings), _GAP)

    def _member(self, member: Member) -> Expr:
        return seq(self._scalar(member.key_reader), Text(":"), _GAP, self._node(member.node))
