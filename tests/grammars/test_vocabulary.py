"""`Segmenter` against a plain search, on small random vocabularies."""

import pickle
import random
from functools import cache

import pytest
from tokenizers import Tokenizer, decoders, models

from castwell.grammars.vocabulary import Segmenter, Vocabulary
from tests.models.synthetic import sentencepiece_tokenizer

SEEDS = range(30)


def random_word(rng, min_length, max_length):
    return "".join(rng.choices("abc", k=rng.randint(min_length, max_length)))


def random_vocabulary(rng):
    """It may lack a letter, so some texts cannot be spelled."""
    pieces = sorted({random_word(rng, 1, 4) for _ in range(30)})
    tokenizer = Tokenizer(models.BPE({piece: token for token, piece in enumerate(pieces)}, []))
    tokenizer.decoder = decoders.ByteLevel()
    return Vocabulary(tokenizer.to_str(), len(pieces), end_tokens=[])


def texts_that_share_endings(rng):
    text = b""
    for _ in range(100):
        text = random_word(rng, 0, 5).encode() + text[rng.randint(0, len(text)) :]
        yield text


def fewest_tokens(pieces, text):
    @cache
    def search(rest):
        if not rest:
            return 0
        counts = [search(rest[len(piece) :]) for piece in pieces if rest.startswith(piece)]
        return min((count + 1 for count in counts if count is not None), default=None)

    return search(text)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_text_is_spelled_in_the_fewest_tokens_that_are_not_banned(seed):
    rng = random.Random(seed)
    vocabulary = random_vocabulary(rng)
    banned = set(rng.sample(range(vocabulary.size), rng.randint(0, 4)))
    allowed = [data for token, data in enumerate(vocabulary.tokens) if token not in banned]
    segmenter = Segmenter(vocabulary, banned)
    for text in texts_that_share_endings(rng):
        expected = fewest_tokens(allowed, text)
        assert segmenter.count(text) == expected
        tokens = segmenter.tokens(text)
        if expected is None:
            assert tokens == ()
        else:
            assert len(tokens) == expected
            assert b"".join(vocabulary.tokens[token] for token in tokens) == text
            assert banned.isdisjoint(tokens)


@pytest.mark.parametrize("seed", SEEDS)
def test_earlier_texts_do_not_change_the_tokens(seed):
    rng = random.Random(seed)
    vocabulary = random_vocabulary(rng)
    reused = Segmenter(vocabulary)
    for text in texts_that_share_endings(rng):
        assert reused.tokens(text) == Segmenter(vocabulary).tokens(text)


def test_a_byte_fallback_token_is_the_second_choice():
    tokenizer = sentencepiece_tokenizer()
    vocabulary = Vocabulary(tokenizer.to_str(), tokenizer.get_vocab_size(), end_tokens=[2])
    ordinary = tokenizer.token_to_id("a")
    assert Segmenter(vocabulary).tokens(b"a") == (ordinary,)
    assert Segmenter(vocabulary, {ordinary}).tokens(b"a") == (tokenizer.token_to_id("<0x61>"),)


def test_only_written_special_tokens_have_bytes_and_an_end_never_does():
    tokenizer = sentencepiece_tokenizer()
    size = tokenizer.get_vocab_size()
    vocabulary = Vocabulary(tokenizer.to_str(), size, end_tokens=[2], written_special_tokens=[1, 2])
    assert vocabulary.tokens[:3] == [b"", b"<s>", b""]
    assert pickle.loads(pickle.dumps(vocabulary)).tokens == vocabulary.tokens
