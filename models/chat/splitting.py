"""Cuts a document that is longer than the context into parts, at its own boundaries."""

import re

from msgspec.structs import replace

from castwell.models.chat.prompt import ChatPrompt
from castwell.models.chat.renderer import Renderer

# The strongest first: a page, a paragraph, a sentence that ends a line, any other, a line, a word.
_BOUNDARIES = [
    re.compile(pattern)
    for pattern in (r"\f", r"\n[^\S\n]*\n", r"[.!?:;。]\r?\n", r"[.!?] |。", r"\n", r"\s")
]
_ANSWER_SHARE = 8  # one token in so many of the context is left for the answer
_MIN_ANSWER_TOKENS = 128
_MIN_PART_TOKENS = 32
_SLACK_TOKENS = 8  # a part may be tokenised a little differently in the prompt
_CHARACTERS_PER_TOKEN = 6  # seldom more
_OVERLAP_SHARE = 16  # of a part, which the next one repeats, as a value may lie across the cut
_MAX_OVERLAP = 400  # characters


class Splitter:
    def __init__(self, renderer: Renderer, prompt: ChatPrompt, max_tokens: int | None) -> None:
        self._renderer = renderer
        self._document = prompt.document or ""
        taken = len(renderer.tokens(replace(prompt, document="")))
        context = renderer.max_model_len
        room = context - taken - _SLACK_TOKENS
        for_answer = max(context // _ANSWER_SHARE, _MIN_ANSWER_TOKENS)
        if max_tokens and max_tokens <= max(room - _MIN_PART_TOKENS, for_answer):
            for_answer = max_tokens
        self._part_tokens = room - for_answer
        if self._part_tokens < _MIN_PART_TOKENS:
            size = f"{taken:,} tokens without the document, and its answer needs {for_answer:,}"
            raise renderer.too_long(size)

    def parts(self) -> list[tuple[int, int]]:
        parts: list[tuple[int, int]] = []
        start = 0
        while True:
            limit = self._limit_from(start)
            if limit == len(self._document):
                return [*parts, (start, limit)]
            end = cut_before(self._document, (start + limit) // 2, limit)
            parts.append((start, end))
            overlap = min((end - start) // _OVERLAP_SHARE, _MAX_OVERLAP)
            start = cut_before(self._document, end - overlap, end - overlap // 4)

    def _limit_from(self, start: int) -> int:
        """Return how far a part may reach."""
        window = self._document[start : start + self._part_tokens * _CHARACTERS_PER_TOKEN]
        starts = self._renderer.token_starts(window)
        if len(starts) <= self._part_tokens:
            return start + len(window)
        return start + starts[self._part_tokens]


def cut_before(document: str, earliest: int, latest: int) -> int:
    """Return the offset after the last of the strongest boundaries between two offsets."""
    for boundary in _BOUNDARIES:
        ends = [match.end() for match in boundary.finditer(document, earliest, latest)]
        if ends:
            return ends[-1]
    return latest
