"""Writes expressions as text, in the syntax that the engines' notations share."""

from collections.abc import Callable

from castwell.grammars.automata import chars
from castwell.grammars.automata.expr import Alt, Chars, Expr, Lexeme, Repeat, Seq, Text

# Writes a part in an engine's own way, or returns None to leave it to `spell`.
LeafSpeller = Callable[[Expr], str | None]

_SHORT_QUANTIFIERS = {(0, 1): "?", (0, None): "*", (1, None): "+", (1, 1): ""}
_MAX_SHORT_ESCAPE = 0xFFFF


def spell(expr: Expr, spell_leaf: LeafSpeller, separator: str = " ") -> str:
    """Write sequences, choices and repetitions. `spell_leaf` writes the rest."""
    spelled = spell_leaf(expr)
    if spelled is not None:
        return spelled
    match expr:
        case Seq(parts):
            if not parts:
                return spell(Text(""), spell_leaf)
            return separator.join(spell(part, spell_leaf, separator) for part in parts)
        case Alt(parts):
            choices = "|".join(spell(part, spell_leaf, separator) for part in parts)
            return f"({choices})"
        case Repeat(body, min_count, max_count):
            return f"({spell(body, spell_leaf, separator)}){_quantifier(min_count, max_count)}"
        case Lexeme(body):
            return spell(body, spell_leaf, separator)
    raise TypeError(f"{expr} cannot be written")


def spell_regex(expr: Expr) -> str:
    return spell(expr, _spell_regex_leaf, separator="")


def spell_set(ranges: chars.Ranges) -> str:
    members = []
    for low, high in ranges:
        if low == high:
            members.append(_escape(low))
        else:
            members.append(f"{_escape(low)}-{_escape(high)}")
    return "[" + "".join(members) + "]"


def spell_text(text: str) -> str:
    return "".join(_escape(ord(character)) for character in text)


def _spell_regex_leaf(expr: Expr) -> str | None:
    if isinstance(expr, Text):
        return spell_text(expr.text)
    if isinstance(expr, Chars):
        return spell_set(expr.ranges) if expr.ranges else ""
    return None


def _quantifier(min_count: int, max_count: int | None) -> str:
    if (min_count, max_count) in _SHORT_QUANTIFIERS:
        return _SHORT_QUANTIFIERS[min_count, max_count]
    if max_count is None:
        return f"{{{min_count},}}"
    return f"{{{min_count},{max_count}}}"


def _escape(code_point: int) -> str:
    """All three notations read these escapes, so nothing that a caller wrote can become syntax."""
    if code_point <= chars.MAX_ASCII and chr(code_point).isalnum():
        return chr(code_point)
    if code_point <= _MAX_SHORT_ESCAPE:
        return f"\\u{code_point:04x}"
    return f"\\U{code_point:08x}"
