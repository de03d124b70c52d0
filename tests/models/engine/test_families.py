"""Each family's greedy text through the step loop, against transformers' `generate`."""

import random

import pytest
import torch

from castwell.grammars.vocabulary import Vocabulary
from castwell.models.protocol import Sampling
from castwell.models.sampling.drafter import Draft
from tests.models.runners.support import FAMILIES, runner_for
from tests.models.synthetic import byte_level_tokenizer, step_loop_with
from tests.models.tiny import STOCK_FAMILIES, VOCABULARY_SIZE, tiny_model

pytestmark = pytest.mark.model

END = 2
NEW_TOKENS = 24
PROMPT_SIZES = [(90, 30), (90, 35), (90, 36), (0, 55)]  # shared, and own
VOCABULARY = Vocabulary(byte_level_tokenizer(VOCABULARY_SIZE).to_str(), VOCABULARY_SIZE, [END])
GREEDY = Sampling(temperature=0, logit_bias={END: -100})


class HalfRightDrafter:
    """Drafts go on as the stock model did, and then some go wrong."""

    def __init__(self, answers):
        self._answers = answers
        self._rng = random.Random(0)

    def draft(self, guide, scope, prompt, min_chance, max_tokens):
        rest = self._answers[prompt][len(guide.output.tokens) : -1]
        tokens = rest[: self._rng.randrange(20)] + [7] * self._rng.randrange(3)
        return Draft.of_known_tokens(tokens[: min(max_tokens, len(rest))], guide.output.cursor)

    def min_chance(self, sequences):
        return 0.0

    def learn(self, *arguments):
        pass

    def record_verification(self, tokens, rows):
        pass


def stock_answer(model, prompt):
    options = {"max_new_tokens": NEW_TOKENS, "do_sample": False, "suppress_tokens": [0, 1, END]}
    return model.generate(torch.tensor([prompt]), **options)[0, len(prompt) :].tolist()


def generations_from(runner, pages, prompts, drafter=None):
    requests = [(prompt, None, GREEDY, NEW_TOKENS) for prompt in prompts]
    step_loop = step_loop_with(runner, pages, VOCABULARY, requests, drafter)
    generations = list(step_loop._generations.values())
    while not step_loop.is_idle:
        step_loop.step()
    return generations


@pytest.mark.parametrize(
    ("family", "options"),
    [*((name, options) for name, _, options in FAMILIES), *STOCK_FAMILIES.items()],
)
def test_greedy_text_equals_the_stock_models(family, options):
    model = tiny_model(family, **options)
    rng = random.Random(0)
    words = range(3, VOCABULARY_SIZE)
    prefix = rng.choices(words, k=90)
    prompts = [prefix[:shared] + rng.choices(words, k=own) for shared, own in PROMPT_SIZES]
    expected = [stock_answer(model, prompt) for prompt in prompts]
    runner = runner_for(model, threads=1)

    [alone] = generations_from(runner, 3, prompts[:1])
    assert alone.guide.output.tokens == expected[0]

    texts = [b"".join(VOCABULARY.tokens[token] for token in prompt) for prompt in prompts]
    drafter = HalfRightDrafter(dict(zip(texts, expected, strict=True)))
    batch = generations_from(runner, 5, prompts, drafter)
    assert [each.guide.output.tokens for each in batch] == expected
    assert any(each.cached_tokens for each in batch)
    assert any(each.removals > 1 for each in batch), "none was preempted"
    assert any(0 < each.stats.accepted < each.stats.drafted for each in batch)
