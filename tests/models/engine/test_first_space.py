"""SentencePiece's tokens carry the space before a word."""

from contextlib import closing

import pytest
from transformers import PreTrainedTokenizerFast

from castwell.grammars.vocabulary import Vocabulary
from castwell.models.chat.prompt import ChatPrompt, TextPrompt
from castwell.models.chat.renderer import Renderer
from castwell.models.engine.preprocessing import Preprocessor
from castwell.models.packing import Packer
from castwell.models.protocol import Generate, Sampling
from tests.models.synthetic import sentencepiece_tokenizer

pytestmark = pytest.mark.model


@pytest.mark.parametrize(
    ("prompt", "text"),
    [(TextPrompt("ab"), b" a"), (ChatPrompt([{"role": "user", "content": "ab"}]), b"a")],
)
def test_only_a_raw_completion_keeps_its_first_space(prompt, text):
    tokenizer = sentencepiece_tokenizer()
    renderer = Renderer(PreTrainedTokenizerFast(tokenizer_object=tokenizer), 64)
    vocabulary = Vocabulary(tokenizer.to_str(), 300, [2])
    with closing(Preprocessor(renderer, vocabulary, None, Sampling(), print)) as preprocessor:
        preprocessor.receive(Packer("group", 0, 0).pack("id", Generate(prompt)))
        guide = preprocessor.ready.get(timeout=30).guide
    assert guide.offer(tokenizer.token_to_id("▁a"))
    assert guide.output.text == text
