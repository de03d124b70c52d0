"""Grammars in llguidance's dialect of Lark, checked against llguidance itself."""

import pickle
import random
from functools import cache
from types import SimpleNamespace

import pytest
from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper

from castwell.grammars.constraint import ConstraintError, TooComplexError, UnsatisfiableError
from tests.grammars.samples import accepts, wander
from tests.grammars.syntax.test_lark import SEEDS, accepted_among, form_of, sketch_of, texts_over

END_TOKEN = 256
DIALECT = "%llguidance {}\n"
CALLS = """
start: call* TEXT
TEXT: /(.|\\n)*/
head[lazy]: TEXT "<call"
call: head ">" %json {"type": "object", "required": ["n"]} "</call>"
"""
NESTED = """
start: "a" %lark {
  start: "x" "y"
  %ignore "-"
} "b"
%ignore "_"
"""
EDITS = """
start: "<<< " path LF edit{1,3} ">>>" LF?
path: /(.+)/
edit: ("+" | "-") /(.*)/ LF -> line
%import common.LF
"""


class ByteTokenizer(SimpleNamespace):
    def __call__(self, text):
        return list(text)


@cache
def byte_tokenizer():
    tokenizer = ByteTokenizer(
        tokens=[*(bytes([byte]) for byte in range(END_TOKEN)), b"<end>"],
        special_token_ids=[END_TOKEN],
        eos_token_id=END_TOKEN,
        bos_token_id=None,
    )
    return LLTokenizer(TokenizerWrapper(tokenizer))


def llguidance_parser(source):
    """Return a function that says whether llguidance accepts a text."""
    start = LLMatcher(byte_tokenizer(), source, log_level=0)
    assert not start.is_error(), start.get_error()

    def parses(text):
        matcher = start.deep_copy()
        return matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()

    return parses


@pytest.mark.parametrize(
    ("source", "allowed", "refused"),
    [
        ('start: "tea" extra\nextra: " hot" | ""', ["tea", "tea hot"], ["tea "]),
        ('start: A "b"\nA: "a" | ""', ["b", "ab"], ["aab"]),
        ('start: "a"{2} "b"{2,} "c"{,2}', ["aabb", "aabbbbcc"], ["abb", "aab", "aabbccc"]),
        ('start: A "."\nA: ("a" | "b"){2,4}', ["ab.", "abba."], ["a.", "ababa."]),
        ('start: "a"{100,1000}', ["a" * 100, "a" * 1000], ["a" * 99, "a" * 1001]),
        ('start: my-rule MY-END\nmy-rule: "a"->x # one\nMY-END: "b" // two', ["ab"], ["a"]),
        ('?start: x\n!x[capture="y"]: "a".."c"~2 "É"i', ["acé"], ["adé"]),
        (DIALECT + 'start: "\\x41\\/\\u00e9\\\\x"', ["A/é\\x"], []),
        ('start: ["a"] ["a"]', ["", "aa"], ["aaa"]),
        # A terminal takes any match, and goes on for as long as it can.
        (DIALECT + 'start: /a|ab/ "c"', ["ac", "abc"], ["c"]),
        (DIALECT + 'start: W W\nW: /[ab]+/\n%ignore " "', ["a b"], ["ab", " a b", "a b "]),
        (DIALECT + 'start: "a" "b"\n%ignore /#[^\\n]*/ | "\\n"', ["a#x\nb"], ["a#xb"]),
        (DIALECT + "start: /^a$/ /b.*?c/", ["abc", "abcc"], ["ab"]),
        (r"start: /[[:upper:][:^ascii:]]\x{41}\u{42}/", ["XAB", "éAB"], ["xAB"]),
        ('%llguidance {"allow_initial_skip": true}\nstart: "a"\n%ignore " "', [" a"], ["a "]),
        (
            '%llguidance {"ignore_once": true}\nstart: "a" "b"\n%ignore / {1,2}/',
            ["ab", "a  b"],
            ["a   b"],
        ),
        (
            DIALECT + "start: S C N\n%import common.ESCAPED_STRING -> S\nC: C_COMMENT\n"
            "N: SIGNED_NUMBER\n%import common (C_COMMENT, SIGNED_NUMBER)",
            ['"a\\"b"/* * **/-1.5e3'],
            ['"a"b"/**/1', '""/**/*/1'],
        ),
        ('start: x "!"\nx[lazy]: /.*;/', ["a;!"], ["a;b;!"]),
        ('start: x "b"\nx[lazy]: /a*/', ["b", "ab"], ["aab"]),
        ('start: x "!"\nx[suffix=END, stop_capture="y"]: /.*/\nEND: /;+/', ["a;!"], ["a;;!"]),
        ('start: x ";!"\nx[stop=";"]: /.*/', ["a;!"], ["a;;!"]),
        ('start: "a" x\nx[stop=""]: /.*/', ["a", "abc"], ["b"]),
        (CALLS, ["", "a <cal", 'a<call>{"n": 1}</call>b'], ["<call", "a<call>{}</call>"]),
        ("start: A\nA: /[ab]+/ & ~/.*aa.*/ | /c/", ["abab", "c"], ["baa", ""]),
        ('start: A "."\nA: /[aé-]/ & ~/\\w/', ["-."], ["a.", "é."]),
        ('start: %regex {"substring_words": "to be, or"}', ["", "be,", "to be"], ["o be", "toor"]),
        ('start: %regex {"substring_chars": "abcé"}', ["bc", "cé"], ["ac"]),
        ('start: %regex {"substring_chunks": ["ab", "", "c"]}', ["abc", "c"], ["a", "bc"]),
        ('start: N "%"\nN: %regex {"type": "integer", "maximum": 50}', ["50%"], ["51%"]),
        (NESTED, ["axyb", "ax-y_b"], ["a_xyb", "a-xyb", "ax_yb", "axy-b"]),
        ('start: "a" %json {"const": "}"} "b"\n%ignore "_"', ['a"}"_b'], ['a_"}"b']),
        (EDITS, ["<<< a.py\n+\n-x\n>>>"], ["<<< a.py\n>>>"]),
    ],
)
def test_texts(source, allowed, refused):
    form = pickle.loads(pickle.dumps(form_of(source)))
    assert accepted_among(allowed + refused, form) == allowed
    assert accepted_among(allowed, sketch_of(form)) == allowed
    assert list(filter(llguidance_parser(source), allowed + refused)) == allowed


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('start: "a"\n  | <think>', "line 2, column 5: special tokens such as `<think>`"),
        ("start: <[1-5]>", "column 8: special tokens"),
        ("start: @other", "column 8: `@other` refers to another grammar"),
        ("start[max_tokens=5]: /.*/", "column 7: `max_tokens` is not supported"),
        ("start[temperature=0.5]: /.*/", "column 7: `temperature` is not supported"),
        ("start[eager]: /.*/", "column 7: unknown option `eager`"),
        ('start: x "b"\nx[stop="a"]: /.*/', "line 2, column 8: `stop` is supported only"),
        ("start[stop=/a/]: /.*/", "column 12: `stop` is supported only as a string"),
        ('start: x::0\nx::_: "a"', "column 9: `::`: parametric rules"),
        ('start: %int_ranges {"min": 1, "max": 5}', "column 8: `%int_ranges` is not"),
        ('%llguidance {"allow_invalid_utf8": true}', "`allow_invalid_utf8` is not supported"),
        ('start: x{"a"} ""', "column 9: templates are not supported"),
        ('start: "a"{3,2}', "column 11: the repetition's maximum is below"),
        ('start: "" missing', "column 11: there is no rule named `missing`"),
        ('start: A\nA: "" A', "line 2, column 7: terminal A refers to itself"),
        ("start: A\nA: %json {}", "line 2, column 4: `%json` cannot be part of a terminal"),
        ('start: x\nx[lazy]: y\ny: "a"', "column 10: the rule `y` cannot be part of a terminal"),
        ('start: %json {"type": }', "column 23: invalid JSON"),
        ('start: "a"\n | %json {"type": "strng"}', "line 2, column 4: .*strng"),
        ('start: %regex {"substring": "a"}', "unknown field `substring`"),
        ('start: "" /a(?!b)/', r"column 11: `\(\?!`: .* no look-arounds"),
        ('start: "" /[a-z&&[^b]]/', "`&&` within a set"),
        ('start: "" /a(/', "column 11: invalid regex at position 1"),
        ('start: ""\n%import common.NOPE', "`common` has no terminal NOPE"),
        ('start: "a"{2} start', "`start` can never end"),
        ('start: /[a-z]+/ "s"{2}', "takes all that it can"),
        ("start: %lark {\nstart: /a/", "expected a rule"),
    ],
)
def test_refusals(source, message):
    with pytest.raises(ConstraintError, match=message):
        form_of(source)


@pytest.mark.parametrize(
    "source",
    [
        'start: "a"{999999999}',
        'start: ("a"{9999}){9999}',
        'start: "" ' + "(" * 201,
    ],
)
def test_a_grammar_past_a_limit_is_too_complex(source):
    with pytest.raises(TooComplexError):
        form_of(source)


COUNTS = ["", "", "", "?", "*", "+", "{2}", "{1,3}", "{2,}", "{,2}"]


def random_expression(rng, atoms, depth, operators):
    if depth == 0:
        return rng.choice(atoms)
    one = random_expression(rng, atoms, depth - 1, operators)
    other = random_expression(rng, atoms, rng.randrange(depth), operators)
    return f"({one} {rng.choice(operators)} {other}){rng.choice(COUNTS)}"


def random_grammar(rng, are_terminals_apart):
    """Terminals that are apart have no character in common, so a text has one way to be cut."""
    first = ['"a"', '"aa"', "/[ab]/", '"b"', '""']
    # After a greedy terminal, llguidance misses a lazy one's match if that is one byte long.
    second = ['"cc"', '"ccc"', "/cc+/"]
    if not are_terminals_apart:
        second = first = [*first, '"c"']
    operators = ["", "", "|", "|", "& ~"]
    lines = [
        DIALECT,
        f"start: {random_expression(rng, ['A', 'b-rule', 'x', '""'], 2, ['', '', '|'])}",
        f"x: {rng.choice(['A | x b-rule', 'b-rule x A | ""', 'A{2,5}'])}",
        f"A: {random_expression(rng, first, rng.randint(0, 2), operators)}",
        f"b-rule{rng.choice(['', '[lazy]'])}: B",
        f"B: {random_expression(rng, second, rng.randint(0, 1), operators)}",
        rng.choice(["", '%ignore " "', "%ignore / +/"]),
    ]
    return "\n".join(lines)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("are_terminals_apart", [True, False])
def test_a_grammar_has_the_texts_that_llguidance_accepts(seed, are_terminals_apart):
    rng = random.Random(seed)
    # llguidance also lets ignored text come first or last, beside a terminal that is left out.
    texts = [text for text in texts_over("abc ", 4) if text == text.strip()]
    for _ in range(2):
        source = random_grammar(rng, are_terminals_apart)
        parses = llguidance_parser(source)
        expected = list(filter(parses, texts))
        try:
            form = form_of(source)
        except UnsatisfiableError:
            assert not expected, source
            continue
        accepted = accepted_among(texts, form)
        wandered = [wander(form, rng, steps) for steps in range(4)]
        if are_terminals_apart:
            assert accepted == expected, source
            assert all(parses(text) for text in wandered if text is not None), source
        elif "lazy" not in source:
            assert set(accepted) >= set(expected), source
        sketch = sketch_of(form)
        assert all(accepts(sketch, text) for text in accepted), source
