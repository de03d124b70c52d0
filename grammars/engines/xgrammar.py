"""Masks from xgrammar.

It has no lexer, so it masks any context-free grammar quickly, once it has compiled it.
"""

from collections.abc import Callable

import numpy as np
import xgrammar
from numpy.typing import NDArray

from castwell.grammars.automata.expr import ROOT, Call, Chars, Expr, Text
from castwell.grammars.engines.notation import spell, spell_set, spell_text
from castwell.grammars.engines.sketch import Sketch
from castwell.grammars.vocabulary import Vocabulary


class Engine:
    def __init__(self, vocabulary: Vocabulary) -> None:
        stop_tokens = list(vocabulary.end_tokens)
        self._tokens = xgrammar.TokenizerInfo(vocabulary.tokens, stop_token_ids=stop_tokens)
        self._compiler = xgrammar.GrammarCompiler(self._tokens, max_threads=1, cache_enabled=False)

    def compile(self, sketch: Sketch) -> bytes:
        compiled = self._compiler.compile_grammar(_write_gbnf(sketch))
        return str(compiled.serialize_json()).encode()

    def load(self, compiled: bytes) -> Callable[[], _Matcher]:
        grammar = xgrammar.CompiledGrammar.deserialize_json(compiled.decode(), self._tokens)
        return lambda: _Matcher(xgrammar.GrammarMatcher(grammar))


def _write_gbnf(sketch: Sketch) -> str:
    names = {name: f"r{index}" for index, name in enumerate(sketch.rules)}

    def spell_leaf(expr: Expr) -> str | None:
        if isinstance(expr, Chars):
            return spell_set(expr.ranges) if expr.ranges else '""'
        if isinstance(expr, Text):
            return f'"{spell_text(expr.text)}"'
        if isinstance(expr, Call):
            return names[expr.rule]
        return None

    lines = [f"{names[name]} ::= {spell(body, spell_leaf)}" for name, body in sketch.rules.items()]
    # xgrammar leaves tokens out of its masks if a rule calls the root, so the root only forwards.
    lines.append(f"root ::= {names[ROOT]}")
    return "\n".join(lines)


class _Matcher:
    def __init__(self, matcher: xgrammar.GrammarMatcher) -> None:
        self._matcher = matcher

    def consume_tokens(self, tokens: list[int]) -> bool:
        return all(map(self._matcher.accept_token, tokens))

    def rollback(self, count: int) -> None:
        self._matcher.rollback(count)

    def fill_bitmask(self, mask: NDArray[np.int32]) -> bool:
        self._matcher.fill_next_token_bitmask(mask[None])
        return True
