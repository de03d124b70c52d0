"""Masks from llguidance.

It builds its automata lazily, so it compiles in a millisecond, and it gives up rather than stall.
"""

from collections.abc import Callable
from types import SimpleNamespace

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper
from numpy.typing import NDArray

from castwell.grammars.automata import chars
from castwell.grammars.automata.expr import ROOT, Call, Chars, Expr, Lexeme, Text, seq
from castwell.grammars.engines.notation import spell, spell_regex
from castwell.grammars.engines.sketch import Sketch
from castwell.grammars.vocabulary import Vocabulary

_LIMITS = LLParserLimits(
    max_lexer_states=10_000, precompute_large_lexemes=False, verbose_errors=False
)
# Forcing would narrow a mask to the tokenizer's own way of splitting a text, and so change answers.
_OPTIONS = '%llguidance {"no_forcing": true}'
_EMPTY_LEAVES = (Text(""), Chars(()))


class _Tokenizer(SimpleNamespace):
    """What `TokenizerWrapper` reads: the tokens as attributes, and a call that tokenises."""

    def __call__(self, text: bytes) -> list[int]:
        return []  # only forcing tokenises, and that is off


class Engine:
    def __init__(self, vocabulary: Vocabulary) -> None:
        tokenizer = _Tokenizer(
            tokens=[data or b"<%d>" % token for token, data in enumerate(vocabulary.tokens)],
            special_token_ids=[token for token, data in enumerate(vocabulary.tokens) if not data],
            eos_token_id=vocabulary.end_tokens[0],
            bos_token_id=None,
        )
        self._tokenizer = LLTokenizer(TokenizerWrapper(tokenizer))

    def compile(self, sketch: Sketch) -> bytes:
        return _LarkWriter(sketch).write().encode()

    def load(self, compiled: bytes) -> Callable[[], _Matcher]:
        matcher = LLMatcher(self._tokenizer, compiled.decode(), log_level=0, limits=_LIMITS)
        if matcher.is_error():
            raise ValueError(matcher.get_error())
        return lambda: _Matcher(matcher.deep_copy())


class _LarkWriter:
    """Writes a sketch in llguidance's dialect of Lark."""

    def __init__(self, sketch: Sketch) -> None:
        self._rules = sketch.rules
        self._rule_names = {name: f"r{index}" for index, name in enumerate(sketch.rules)}
        self._rule_names[ROOT] = "start"
        self._terminal_names: dict[Expr, str] = {}
        # The lexer takes the longest match and never goes back, which is wrong for a caller's
        # grammar unless every terminal is one character.
        self._has_long_terminals = sketch.kind != "recursive"

    def write(self) -> str:
        lines = [_OPTIONS]
        for name, body in self._rules.items():
            lines.append(f"{self._rule_names[name]}: {spell(body, self._spell_leaf)}")
        for terminal, name in self._terminal_names.items():
            lines.append(f"{name}: /(?:{spell_regex(terminal)})/")
        return "\n".join(lines)

    def _spell_leaf(self, expr: Expr) -> str | None:
        if isinstance(expr, Call):
            return self._rule_names[expr.rule]
        if expr in _EMPTY_LEAVES:
            return '""'
        if isinstance(expr, Chars):
            return self._terminal_name(expr)
        if self._has_long_terminals and isinstance(expr, Text | Lexeme):
            return self._terminal_name(expr)
        if isinstance(expr, Text):
            characters = [Chars(chars.of(character)) for character in expr.text]
            return spell(seq(*characters), self._spell_leaf)
        return None

    def _terminal_name(self, terminal: Expr) -> str:
        return self._terminal_names.setdefault(terminal, f"T{len(self._terminal_names)}")


class _Matcher:
    def __init__(self, matcher: LLMatcher) -> None:
        self._matcher = matcher

    def consume_tokens(self, tokens: list[int]) -> bool:
        return self._matcher.consume_tokens(tokens)

    def rollback(self, count: int) -> None:
        self._matcher.rollback(count)

    def fill_bitmask(self, mask: NDArray[np.int32]) -> bool:
        self._matcher.unsafe_compute_mask_ptr(mask.ctypes.data, mask.nbytes)
        return not self._matcher.is_error()
