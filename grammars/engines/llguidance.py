"""llguidance builds its automata lazily, so it compiles in a millisecond, and it gives up rather than stall."""

from collections.abc import Callable
from types import SimpleNamespace

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper
from numpy.typing import NDArray

from castwell.grammars.automata import chars
from castwell.grammars.automata.expr import ROOT, Call, Chars, Expr, Lexeme, Text, seq
from castwell.grammars.engines.sketch import Sketch, spell, spell_regex
from castwell.grammars.vocabulary import Vocabulary

_LIMITS = LLParserLimits(
    max_lexer_states=10_000, precompute_large_lexemes=False, verbose_errors=False
)
_MOST_PARTS = 100_000


class _Tokens(SimpleNamespace):
    def __call__(self, text: bytes) -> list[int]:
        return []  # only forcing tokenises, and that is off


class Engine:
    def __init__(self, vocabulary: Vocabulary) -> None:
        tokens = _Tokens(
            tokens=[data or b"<%d>" % token for token, data in enumerate(vocabulary.tokens)],
            special_token_ids=[token for token, data in enumerate(vocabulary.tokens) if not data],
            eos_token_id=vocabulary.ends[0],
            bos_token_id=None,
        )
        self._tokenizer = LLTokenizer(TokenizerWrapper(tokens))

    def suits(self, sketch: Sketch) -> bool:
        return sketch.size() <= _MOST_PARTS

    def compile(self, sketch: Sketch) -> bytes:
        names = {
            name: "start" if name == ROOT else f"r{index}"
            for index, name in enumerate(sketch.rules)
        }
        terminals: dict[Expr, str] = {}

        def leaf(expr: Expr) -> str | None:
            if isinstance(expr, Call):
                return names[expr.rule]
            if expr in (Text(""), Chars(())):
                return '""'
            # The lexer takes the longest match and never goes back, which is wrong for a caller's grammar
            # unless every terminal is one character.
            if sketch.kind == "recursive" and isinstance(expr, Text):
                return spell(seq(*(Chars(chars.of(character)) for character in expr.text)), leaf)
            if isinstance(expr, Text | Chars) or (
                sketch.kind != "recursive" and isinstance(expr, Lexeme)
            ):
                return terminals.setdefault(expr, f"T{len(terminals)}")
            return None

        lines = [f"{names[name]}: {spell(body, leaf)}" for name, body in sketch.rules.items()]
        lines += [f"{name}: /(?:{spell_regex(expr)})/" for expr, name in terminals.items()]
        # Forcing would narrow a mask to the tokenizer's own way of splitting a text, and so change answers.
        return "\n".join(['%llguidance {"no_forcing": true}', *lines]).encode()

    def load(self, compiled: bytes) -> Callable[[], "_Matcher"]:
        matcher = LLMatcher(self._tokenizer, compiled.decode(), log_level=0, limits=_LIMITS)
        if matcher.is_error():
            raise ValueError(matcher.get_error())
        return lambda: _Matcher(matcher.deep_copy())


class _Matcher:
    def __init__(self, matcher: LLMatcher) -> None:
        self._matcher = matcher

    def feed(self, tokens: list[int]) -> bool:
        return self._matcher.consume_tokens(tokens)

    def rewind(self, count: int) -> None:
        self._matcher.rollback(count)

    def fill(self, mask: NDArray[np.int32]) -> bool:
        self._matcher.unsafe_compute_mask_ptr(mask.ctypes.data, mask.nbytes)
        return not self._matcher.is_error()
