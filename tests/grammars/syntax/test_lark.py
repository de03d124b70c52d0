"""Lark grammars, checked against Lark itself."""

import itertools
import os
import pickle
import random
import re
from contextlib import suppress

import pytest
from lark import Lark
from lark.exceptions import GrammarError, UnexpectedInput

from castwell.grammars.automata.expr import Grammar
from castwell.grammars.constraint import (
    Constraint,
    ConstraintError,
    TooComplexError,
    UnsatisfiableError,
)
from castwell.grammars.engines.sketch import Sketch
from castwell.grammars.forms.context_free import GrammarForm
from castwell.grammars.forms.parsing import parse
from tests.grammars.samples import accepts, wander

SEEDS = range(int(os.environ.get("PROPERTY_SEEDS", "6")))
COMMENTED = 'start: "a" "b"\n%ignore /#[^\\n]*/\n%ignore "\\n"'
WORDS = 'start: NAME NAME\nNAME: /\\b[a-z]+\\b/\n%ignore " "'


def form_of(source):
    return parse(Constraint("grammar", source, "lark"))


def lark_parser(source):
    """Return a function that says whether Lark parses a text."""
    parser = Lark(source, lexer="dynamic_complete")

    def parses(text):
        try:
            parser.parse(text)
        except UnexpectedInput:
            return False
        return True

    return parses


def sketch_of(form):
    """Return a form that accepts what the engines' grammar does."""
    rules = Sketch.of(form.sketch(), is_json=False).rules
    return GrammarForm(Grammar(rules, rules))


def texts_over(alphabet, max_length):
    texts = []
    for length in range(max_length + 1):
        texts += map("".join, itertools.product(alphabet, repeat=length))
    return texts


def accepted_among(texts, form):
    return [text for text in texts if accepts(form, text)]


@pytest.mark.parametrize(
    ("source", "allowed", "refused"),
    [
        # The first match that `re` comes to, or the match in a beginning of it.
        ('start: /a|ab/ "c"', ["ac"], ["abc"]),
        ('start: /ab|a/ "c"', ["ac", "abc"], ["bc"]),
        ('start: X "c"\nX: "a" | "ab"', ["ac", "abc"], ["bc"]),
        ('start: /x(a|ab)*/ "c"', ["xc", "xaac"], ["xabc"]),
        ('start: /xa?(ab)?/ "c"', ["xac", "xaabc"], ["xabc"]),
        ('start: /a+?b*/ "c"', ["ac", "abbc"], ["aac", "aabc"]),
        ('start: /a{1,3}?/ "c"', ["ac"], ["aac"]),
        ('start: /x(|a)*/ "c"', ["xc"], ["xac"]),
        ('start: /x(a||b)*/ "c"', ["xaac"], ["xabc", "xbc"]),
        ('start: /x(|a)*b/ "c"', ["xbc", "xaabc"], ["xac"]),
        ('start: /a(?!b)|ab|ac/ "."', ["a.", "ab."], ["ac."]),
        ('start: /[a-z]+/ "s"', ["cats"], ["cat"]),
        ('start: /^[a-z]+/ "s"', ["cats"], ["cat"]),
        # Classes and cases as `re` has them.
        ('start: /\\w|éa/ "."', ["a."], ["éa."]),
        ('start: /(?i:k)|\u212aa/ "."', ["K."], ["\u212aa."]),
        ('start: "a" /[é.]/\n%ignore /#\\w*/', ["a#x.", "aé"], ["a#xé"]),
        ('start: "a" /[\u0345.]/\n%ignore /#[^\\Wé]*/i', ["a#x\u0345", "a#x."], ["a#é."]),
        ("start: /a\\b/ /[é—]/", ["a—"], ["aé"]),
        # An ignored terminal takes its whole match.
        (COMMENTED, ["a#foo\nb", "ab#foo"], ["a#foob"]),
        ('start: "a" " b"\n%import common.WS\n%ignore WS', ["a b", " a b "], ["a  b"]),
        ('start: "a" "/" "b"\n%ignore /( |\\/\\/.*\\n)+/', ["a / b", "a //x\n/b"], ["a //b"]),
        ('start: "a" "b"\n%ignore /<.*>/', ["a<x>b", "a<x><y>b"], ["<x>a<y>b"]),
        ('start: "a" S "b"\nS: /-+/\n%ignore S', ["a--b", "-a-b-"], ["ab"]),
        # Look-arounds and anchors see the neighbours.
        ("start: /a(?!b)/ /[bc]/", ["ac"], ["ab"]),
        ("start: /a(?!bc)/ /b/ /[cd]/", ["abd"], ["abc"]),
        ('start: /f(?= *\\()/ /[(x]/\n%ignore " "', ["f(", "f  ("], ["fx", "f x"]),
        ("start: /a(?!.*x)/ /[bx\\n]/*", ["a" + "b" * 40, "ab\nx"], ["a" + "b" * 40 + "x"]),
        ("start: /[ab]/ /(?<!a)c/", ["bc"], ["ac"]),
        ("start: /[ab]/ /(?<=a)c/", ["ac"], ["bc"]),
        ("start: /[ab]/ /c(?<!ac)/", ["bc"], ["ac"]),
        ('start: "a"? /^b/', ["b"], ["ab"]),
        ("start: /[a\\n]/ /^b/m", ["\nb"], ["ab"]),
        ("start: /a$/ /[b\\n]/*", ["a", "a\n"], ["ab", "a\nb"]),
        (WORDS, ["a b", " ab  cd "], ["ab"]),
        ('start: x x\nx: "(" x* ")" | /\\ba\\b/\n%ignore " "', ["a(a a)", "(a)a"], ["a(aa)", "aa"]),
    ],
)
def test_texts(source, allowed, refused):
    form = pickle.loads(pickle.dumps(form_of(source)))
    assert accepted_among(allowed + refused, form) == allowed
    assert list(filter(lark_parser(source), allowed + refused)) == allowed


@pytest.mark.parametrize(
    ("source", "begun", "ending"),
    [
        (COMMENTED, b"a#foo", b"\nb"),
        (COMMENTED, b"ab#foo", b""),
        (WORDS, b"", b"a a"),
        ('start: /a(?!b)/ ("b" | "cc")', b"a", b"cc"),
    ],
)
def test_the_cheapest_ending_respects_the_neighbours(source, begun, ending):
    cursor = form_of(source).start().advance(begun)
    assert cursor.is_certain
    assert cursor.ending() == ending


def test_a_comment_that_could_never_be_left_is_not_begun():
    form = form_of('start: "a" "b"\n%ignore /#[^\\n]*/')
    assert form.start().advance(b"a#") is None
    assert accepts(form, "ab#foo")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('start: "ab" C\nC: /(?<=ab)c/', "terminal C: a look-behind reaches more than one"),
        ('start: "a" C\nC: /(?<=\\ba)c/', "terminal C: a look-behind reaches more than one"),
        ('start: A "b"\nA: /a(?!b)/', "no text .* given what may stand next to `A`"),
        ('start: "a" /(?<!a)b/', r"next to `/\(\?<!a\)b/`"),
        ('start: "a" start\n%ignore / +/', "`start` can never end$"),
        ('start: "a"\n%declare X\n%ignore X', "X has no pattern"),
    ],
)
def test_refusals(source, message):
    with pytest.raises(ConstraintError, match=message):
        form_of(source)


def test_classes_give_only_ascii_as_in_a_regex():
    form = form_of("start: /\\w\\d|[^x]y/")
    assert accepted_among(["a1", "éy", "é1", "a٣"], form) == ["a1", "éy"]


@pytest.mark.parametrize(
    ("source", "allowed", "refused"),
    [
        ('start: /a*/ "b"\n%ignore / */', ["b", " aa b"], ["a a b"]),
        ("start: /[a.]/ /\\b/ /[b.]/", ["a.", ".b"], ["ab", ".."]),
        ("start: /\\p{Lu}+/", ["ÉA"], ["é"]),
    ],
)
def test_terminals_that_lark_cannot_build_follow_the_same_rules(source, allowed, refused):
    with pytest.raises((GrammarError, re.error)):
        lark_parser(source)
    form = form_of(source)
    assert accepted_among(allowed + refused, form) == allowed


ATOMS = ["a", "a", "b", "b", "ab", " ", "[ab]", "[^a]", ".", r"\w", r"\s", "(?i:A)", ""]
ANCHORS = ["^", "$", r"\b", r"\B", r"\Z", "(?m:^)", "(?m:$)", "(?<=a)", "(?<![b ])"]
QUANTIFIERS = ["*", "+", "?", "{2}", "{0,2}", "{1,3}"]
TOP_BODIES = ["A", "A B", "A+", "B A?", "A x", "x B", "x x", "A | B x", '(A | "b") " "? B']
INNER_BODIES = ["A | x B", "B x |", '"a" x "b" | B', "A*"]
IGNORABLE = ['" "', "/ +/", "/ [^\\n]*/", "/ .*?a/", '"\\n"', "B"]


def random_pattern(rng, depth, has_looks):
    """Options without a look-around are listed twice, to be drawn more often."""
    if depth == 0:
        options = ATOMS * 2
        if has_looks:
            options += ANCHORS
        return rng.choice(options)
    one = random_pattern(rng, depth - 1, has_looks)
    other = random_pattern(rng, rng.randrange(depth), has_looks)
    quantifier = rng.choice(QUANTIFIERS) + rng.choice(["", "", "?"])
    options = 2 * [
        one + other,
        other + one,
        f"(?:{one}|{other})",
        f"(?:{other}|{one})",
        f"(?:{one}){quantifier}",
        f"{other}(?:{one}){quantifier}",
    ]
    if has_looks:
        options += [f"{other}(?={one})", f"{other}(?!{one})", f"(?!{other}){one}", f"{one}(?<!ab)"]
    return rng.choice(options)


def random_terminal(rng, depth, has_looks):
    while True:
        pattern = random_pattern(rng, depth, has_looks)
        min_width, _ = re._parser.parse(pattern).getwidth()
        if min_width > 0:  # Lark refuses a terminal that can be empty
            flags = rng.choice(["", "", "", "i", "s"])
            return f"/{pattern}/{flags}"


def random_grammar(rng, has_looks):
    """`start` has one alternative, as Lark crashes if two of them end at different offsets."""
    lines = [
        "start: top",
        f"top: {rng.choice(TOP_BODIES)}",
        f"x: {rng.choice(INNER_BODIES)}",
        f"A: {random_terminal(rng, rng.randint(1, 3), has_looks)}",
        f"B: {random_terminal(rng, rng.randint(0, 2), has_looks)}",
    ]
    ignorable = IGNORABLE + [random_terminal(rng, 2, has_looks) for _ in range(4)]
    for terminal in rng.sample(ignorable, rng.randrange(3)):
        lines.append(f"%ignore {terminal}")
    return "\n".join(lines)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("has_looks", [False, True])
def test_a_grammar_has_no_text_that_lark_rejects(seed, has_looks):
    rng = random.Random(seed)
    texts = [*texts_over("ab ", 4), *texts_over("aA\n", 3)]
    for _ in range(12):
        source = random_grammar(rng, has_looks)
        parses = lark_parser(source)
        try:
            form = form_of(source)
        except ConstraintError as error:
            if not has_looks:
                assert isinstance(error, UnsatisfiableError), source  # noqa: PT017
                assert not any(map(parses, texts)), source
            continue
        accepted = accepted_among(texts, form)
        if not has_looks:  # with none, the two agree exactly
            assert accepted == list(filter(parses, texts)), source
        sketch = sketch_of(form)
        wandered = [wander(form, rng, steps) for steps in range(7)]
        for text in accepted + wandered:
            assert parses(text), (source, text)
            assert accepts(sketch, text), (source, text)


@pytest.mark.parametrize("seed", SEEDS)
def test_an_ignored_terminal_ends_exactly_where_re_does(seed):
    rng = random.Random(seed)
    texts = texts_over("ab \n", 3)
    for _ in range(25):
        terminal = random_terminal(rng, rng.randint(1, 4), has_looks=True)
        source = f'start: top\ntop: "<" /[b\\n]+/?\n%ignore {terminal}'
        with suppress(ConstraintError):
            form = form_of(source)
            parses = lark_parser(source)
            for text in texts:
                assert accepts(form, f"<{text}") == parses(f"<{text}"), (source, text)


def test_a_terminal_past_a_limit_is_too_complex_rather_than_invalid():
    with pytest.raises(TooComplexError, match="in terminal"):
        form_of("start: /[ab]*a[ab]{16}/")
