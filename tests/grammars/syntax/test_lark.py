"""Lark grammars, held against Lark."""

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
from castwell.grammars.compile.compiler import parse
from castwell.grammars.constraint import Constraint, ConstraintError, UnsatisfiableError
from castwell.grammars.engines.sketch import Sketch
from castwell.grammars.forms.context_free import GrammarForm
from tests.grammars.samples import accepts, wander

SEEDS = range(int(os.environ.get("PROPERTY_SEEDS", "6")))
COMMENTED = 'start: "a" "b"\n%ignore /#[^\\n]*/\n%ignore "\\n"'
WORDS = 'start: NAME NAME\nNAME: /\\b[a-z]+\\b/\n%ignore " "'


def form_of(source):
    return parse(Constraint("grammar", source, "lark"))


def judge_of(source):
    parser = Lark(source, lexer="dynamic_complete")

    def parses(text):
        try:
            parser.parse(text)
        except UnexpectedInput:
            return False
        return True

    return parses


def sketch_of(form):
    rules = Sketch.of(form.sketch(), is_json=False).rules
    return GrammarForm(Grammar(rules, rules))


def texts_over(alphabet, longest):
    sizes = range(longest + 1)
    return ["".join(text) for size in sizes for text in itertools.product(alphabet, repeat=size)]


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
    assert [text for text in allowed + refused if accepts(form, text)] == allowed
    assert list(filter(judge_of(source), allowed + refused)) == allowed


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
    assert cursor.certain
    assert cursor.ending() == ending


def test_a_comment_that_could_never_be_left_is_not_begun():
    form = form_of('start: "a" "b"\n%ignore /#[^\\n]*/')
    assert form.start().advance(b"a#") is None
    assert accepts(form, "ab#foo")


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ('start: "ab" C\nC: /(?<=ab)c/', "terminal C: a look-behind reaches more than one"),
        ('start: "a" C\nC: /(?<=\\ba)c/', "terminal C: a look-behind reaches more than one"),
        ('start: A "b"\nA: /a(?!b)/', "no text .* given what may stand next to `A`"),
        ('start: "a" /(?<!a)b/', r"next to `/\(\?<!a\)b/`"),
        ('start: "a" start\n%ignore / +/', "`start` can never end$"),
        ('start: "a"\n%declare X\n%ignore X', "X has no pattern"),
    ],
)
def test_refusals(source, words):
    with pytest.raises(ConstraintError, match=words):
        form_of(source)


def test_classes_give_only_ascii_as_in_a_regex():
    form = form_of("start: /\\w\\d|[^x]y/")
    assert [text for text in ("a1", "éy", "é1", "a٣") if accepts(form, text)] == ["a1", "éy"]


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
        judge_of(source)
    form = form_of(source)
    assert [text for text in allowed + refused if accepts(form, text)] == allowed


def pattern(rng, depth, looks):
    if depth == 0:
        atoms = ["a", "a", "b", "b", "ab", " ", "[ab]", "[^a]", ".", r"\w", r"\s", "(?i:A)", ""]
        anchors = ["^", "$", r"\b", r"\B", r"\Z", "(?m:^)", "(?m:$)", "(?<=a)", "(?<![b ])"]
        return rng.choice(atoms * 2 + anchors * looks)
    one = pattern(rng, depth - 1, looks)
    other = pattern(rng, rng.randrange(depth), looks)
    count = rng.choice(["*", "+", "?", "{2}", "{0,2}", "{1,3}"]) + rng.choice(["", "", "?"])
    plain = [one + other, other + one, f"(?:{one}|{other})", f"(?:{other}|{one})"]
    plain += [f"(?:{one}){count}", f"{other}(?:{one}){count}"]
    looking = [f"{other}(?={one})", f"{other}(?!{one})", f"(?!{other}){one}", f"{one}(?<!ab)"]
    return rng.choice(plain * 2 + looking * looks)


def terminal(rng, depth, looks):
    while True:
        found = pattern(rng, depth, looks)
        if re._parser.parse(found).getwidth()[0]:
            return f"/{found}/" + rng.choice(["", "", "", "i", "s"])


def grammar(rng, looks):
    """`start` has one alternative, as Lark crashes if two of them end at different places."""
    bodies = ["A", "A B", "A+", "B A?", "A x", "x B", "x x", "A | B x", '(A | "b") " "? B']
    lines = [
        f"start: top\ntop: {rng.choice(bodies)}",
        "x: " + rng.choice(["A | x B", "B x |", '"a" x "b" | B', "A*"]),
        f"A: {terminal(rng, rng.randint(1, 3), looks)}",
        f"B: {terminal(rng, rng.randint(0, 2), looks)}",
    ]
    ignorable = ['" "', "/ +/", "/ [^\\n]*/", "/ .*?a/", '"\\n"', "B"]
    ignorable += [terminal(rng, 2, looks) for _ in range(4)]
    lines += [f"%ignore {ignored}" for ignored in rng.sample(ignorable, rng.randrange(3))]
    return "\n".join(lines)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("looks", [False, True])
def test_a_grammar_has_no_text_that_lark_rejects(seed, looks):
    rng = random.Random(seed)
    texts = [*texts_over("ab ", 4), *texts_over("aA\n", 3)]
    for _ in range(12):
        source = grammar(rng, looks)
        parses = judge_of(source)
        try:
            form = form_of(source)
        except ConstraintError as error:
            assert looks or isinstance(error, UnsatisfiableError), source  # noqa: PT017
            assert looks or not any(map(parses, texts)), source
            continue
        accepted = [text for text in texts if accepts(form, text)]
        if not looks:  # with none, the two agree exactly
            assert accepted == list(filter(parses, texts)), source
        sketch = sketch_of(form)
        for text in accepted + [wander(form, rng, steps) for steps in range(7)]:
            assert parses(text), (source, text)
            assert accepts(sketch, text), (source, text)


@pytest.mark.parametrize("seed", SEEDS)
def test_an_ignored_terminal_ends_exactly_where_re_does(seed):
    rng = random.Random(seed)
    texts = texts_over("ab \n", 3)
    for _ in range(25):
        literal = terminal(rng, rng.randint(1, 4), looks=True)
        source = f'start: top\ntop: "<" /[b\\n]+/?\n%ignore {literal}'
        with suppress(ConstraintError):
            form = form_of(source)
            parses = judge_of(source)
            for text in texts:
                assert accepts(form, f"<{text}") == parses(f"<{text}"), (source, text)
