"""xgrammar has no lexer, so it masks any context-free grammar quickly, once it has compiled it."""

from collections.abc import Callable

import numpy as np
import xgrammar
from numpy.typing import NDArray

from castwell.grammars.automata.expr import ROOT, Call, Chars, Expr, Text
from castwell.grammars.engines.sketch import Sketch, spell, spell_range, spell_text
from castwell.grammars.vocabulary import Vocabulary

_MOST_PARTS = 5_000


class Engine:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._tokens = xgrammar.TokenizerInfo(
            vocabulary.tokens, stop_token_ids=list(vocabulary.ends)
        )
        self._compiler = xgrammar.GrammarCompiler(self._tokens, max_threads=1, cache_enabled=False)

    def suits(self, sketch: Sketch) -> bool:
        return sketch.size() <= _MOST_PARTS

    def compile(self, sketch: Sketch) -> bytes:
        names = {name: f"r{index}" for index, name in enumerate(sketch.rules)}

        def leaf(expr: Expr) -> str | None:
            if isinstance(expr, Chars):
                return spell_range(expr.ranges) if expr.ranges else '""'
            if isinstance(expr, Text):
                return f'"{spell_text(expr.text)}"'
            return names[expr.rule] if isinstance(expr, Call) else None

        grammar = "\n".join(
            f"{names[name]} ::= {spell(body, leaf)}" for name, body in sketch.rules.items()
        )
        grammar += f"\nroot ::= {names[ROOT]}"  # it leaves tokens out of its masks if a rule calls the root
        return str(self._compiler.compile_grammar(grammar).serialize_json()).encode()

    def load(self, compiled: bytes) -> Callable[[], "_Matcher"]:
        grammar = xgrammar.CompiledGrammar.deserialize_json(compiled.decode(), self._tokens)
        return lambda: _Matcher(xgrammar.GrammarMatcher(grammar))


class _Matcher:
    def __init__(self, matcher: xgrammar.GrammarMatcher) -> None:
        self._matcher = matcher

    def feed(self, tokens: list[int]) -> bool:
        return all(map(self._matcher.accept_token, tokens))

    def rewind(self, count: int) -> None:
        self._matcher.rollback(count)

    def fill(self, mask: NDArray[np.int32]) -> bool:
        self._matcher.fill_next_token_bitmask(mask[None])
        return True
