"""What the regex, GBNF and Lark notations mean, and how their mistakes are reported."""

import pytest

from castwell.grammars.constraint import Constraint, ConstraintError
from castwell.grammars.forms.parsing import parse
from tests.grammars.samples import accepts


@pytest.mark.parametrize(
    ("kind", "source", "allowed", "refused"),
    [
        ("regex", r"(?x) (?i: tea ) \x21  # comment", ["TeA!"], ["tea !"]),
        ("regex", r"(?<word>\p{Lu}[\p{Ll}]+)\z", ["Éa"], ["éa"]),
        ("regex", r"[]a]{,2}|x{", ["]a", "", "x{"], ["aaa"]),
        (
            "grammar",
            '# a list\nroot ::= item ("," item){0,2}\n  | "-"\nitem ::= [^,\\n-]',
            ["a,😀", "-"],
            ["a,b,c,d"],
        ),
        ("grammar", 'root ::= "start: " [\\x41-\\u0043]', ["start: B"], ["start: D"]),
        ("grammar", 'start: "root ::= " "x"i', ["root ::= X"], ["root ::= "]),
        ("grammar", "start: A B\nA: /a+/\nB: /ab/", ["aab", "aaab"], ["ab"]),
        (
            "grammar",
            "start: ESCAPED_STRING\n%import common.ESCAPED_STRING",
            [r'"a\"b"'],
            ['"a"b"', r'"a\"'],
        ),
        (
            "grammar",
            'start: INT ("+" INT)*\n%import common (INT, WS)\n%ignore WS',
            [" 1 + 23 "],
            ["1 2"],
        ),
        ("grammar", 'root ::= "a" root | ""', ["a" * 5000], ["b"]),
    ],
)
def test_texts(kind, source, allowed, refused):
    form = parse(Constraint(kind, source))
    assert [text for text in allowed + refused if accepts(form, text)] == allowed


@pytest.mark.parametrize(
    ("kind", "source", "message"),
    [
        ("regex", r"\p{L}ab(c", "position 7"),
        ("regex", r"\p{L}abc**", "position 9: multiple repeat"),
        ("regex", r"a\p{Nope}", "position 1: unknown property"),
        ("regex", r"a(?=b)c", "no text matches"),
        ("regex", "a{1,9999999}", "repetitions"),
        ("grammar", 'root ::= "a"\n  missing', "line 2, column 3: rule `missing`"),
        ("grammar", 'root ::= ("a"', "line 1, column 10.*never closed"),
        ("grammar", r'root ::= "\x4"', "column 11: incomplete escape"),
        ("grammar", r'root ::= "a\q"', "column 12: unknown escape"),
        ("grammar", r'root ::= "\ud800"', "column 11: .* is not a character"),
        ("grammar", "root ::= [z-a]", "column 10: the range z-a is backwards"),
        ("grammar", 'root ::= "a"{3,1}', "column 13: the repetition's maximum is below"),
        ("grammar", 'top ::= "a"', "no rule named `root`"),
        ("grammar", 'root ::= "la " root', "`root` can never end"),
        ("grammar", 'start: "a" (', "line 1 column"),
        ("grammar", "start: X\n%import .secrets.X", "cannot import"),
        ("grammar", "start: X\n%declare X", "X has no pattern"),
    ],
)
def test_refusals(kind, source, message):
    with pytest.raises(ConstraintError, match=message):
        parse(Constraint(kind, source))
