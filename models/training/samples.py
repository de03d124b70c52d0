"""Tokenises an exchange just as serving does."""

import re
from itertools import accumulate
from typing import NamedTuple

from castwell.grammars.vocabulary import Vocabulary
from castwell.models.chat.renderer import Renderer
from castwell.models.errors import RequestError
from castwell.models.training.protocol import Exchange

_STRING = re.compile(rb' ?"(?:[^"\\]|\\.)*"(?P<colon>:)?')


class Sample(NamedTuple):
    tokens: list[int]  # the prompt's, then the answer's
    choices: list[int]  # the indexes of those that the model chooses
    fixed: list[int]  # and of the answer's others, which the schema mostly dictates


def tokenize(exchange: Exchange, renderer: Renderer, vocabulary: Vocabulary) -> Sample | None:
    """Return None if it does not fit the context."""
    try:
        prompt = renderer.tokens(exchange.prompt, _prefill(exchange, renderer))
    except RequestError as error:
        if error.code != "context_length_exceeded":
            raise
        return None
    data = exchange.answer.encode()
    answer = vocabulary.encode_uncached(data)
    tokens = [*prompt, *answer, vocabulary.end_tokens[0]]
    if len(tokens) > renderer.max_model_len:
        return None

    keys = [match.span() for match in _STRING.finditer(data) if match["colon"]]
    in_keys = {offset for start, end in keys for offset in range(start, end)}
    starts = accumulate((len(vocabulary.tokens[token]) for token in answer), initial=0)
    sample = Sample(tokens, [], [len(tokens) - 1])
    for index, (token, start) in enumerate(zip(answer, starts, strict=False), len(prompt)):
        end = start + len(vocabulary.tokens[token])
        is_fixed = start in in_keys and end - 1 in in_keys
        (sample.fixed if is_fixed else sample.choices).append(index)
    return sample


def _prefill(exchange: Exchange, renderer: Renderer) -> str:
    """A tuned model does not think first."""
    opening = None
    if renderer.chat_format.may_reason:
        opening = renderer.reasoning_opening(exchange.prompt)
    return "" if opening is None else renderer.chat_format.reasoning.closed(opening)
