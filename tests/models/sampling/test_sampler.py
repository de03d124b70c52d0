import random

import numpy as np
import pytest

from castwell.grammars.constraint import Constraint
from castwell.grammars.decoding.guide import Guide
from castwell.models.protocol import Sampling
from castwell.models.sampling.sampler import Sampler
from tests.support import ENGINES

CHANCES = np.array([0.5, 0.25, 0.15, 0.1])
TOKENS = [1000, 1001, 20000, 49151]


def logits(tokens):
    everything = np.full(49152, -60, np.float32)
    everything[TOKENS] = np.log(CHANCES) + 3
    return everything if tokens is None else everything[tokens]


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, CHANCES),
        ({"temperature": 2}, CHANCES**0.5),
        ({"temperature": 0}, [1, 0, 0, 0]),
        ({"top_k": 2}, [0.5, 0.25, 0, 0]),
        ({"top_p": 0.8}, [0.5, 0.25, 0.15, 0]),
        ({"min_p": 0.4}, [0.5, 0.25, 0, 0]),
        ({"logit_bias": {1001: float(np.log(4))}}, [0.5, 1, 0.15, 0.1]),
    ],
)
def test_tokens_come_with_the_right_frequencies(vocabulary, settings, weights):
    guide = Guide(None, vocabulary, 10)
    samplers = (
        Sampler(Sampling(seed=seed, **settings), Sampling(), [1], vocabulary.size)
        for seed in range(3000)
    )
    picks = [next(sampler.ranked(guide, logits)) for sampler in samplers]
    shares = [picks.count(token) / len(picks) for token in TOKENS]
    assert shares == pytest.approx(weights / np.sum(weights), abs=0.03)


@pytest.mark.parametrize(
    ("settings", "order"),
    [
        ({"presence_penalty": 0.9}, [1001, 1000, 20000]),
        ({"frequency_penalty": 0.7}, [1001, 20000, 1000]),
        ({"repetition_penalty": 2.5}, [20000, 1000, 49151]),  # this one counts the prompt too
    ],
)
def test_penalties(vocabulary, settings, order):
    guide = Guide(None, vocabulary, 10)
    assert guide.offer(1000)
    assert guide.offer(1000)
    sampler = Sampler(Sampling(**settings), Sampling(temperature=0), [1001], vocabulary.size)
    ranked = sampler.ranked(guide, logits)
    assert [next(ranked) for _ in order] == order


def test_adjustments_are_those_of_each_token_on_its_own():
    rng = random.Random(0)
    for _ in range(200):
        prompt = rng.choices(range(30), k=5)
        output = rng.choices(range(30), k=rng.randrange(9))
        asked = Sampling(
            logit_bias={token: rng.random() for token in rng.sample(range(30), rng.randrange(6))},
            repetition_penalty=rng.choice([1, 1.5]),
            presence_penalty=rng.choice([0, 0.5]),
            frequency_penalty=rng.choice([0, 0.25]),
        )
        tokens, penalties, offsets = Sampler(asked, Sampling(), prompt, 30).adjustments(output)
        assert list(tokens) == sorted(set(tokens))
        found = np.tile([1.0, 0.0], (30, 1))
        found[tokens] = np.stack([penalties, offsets], axis=1)
        for token in range(30):
            penalty = asked.repetition_penalty if token in prompt + output else 1
            offset = asked.logit_bias.get(token, 0) - asked.frequency_penalty * output.count(token)
            if token in output:
                offset -= asked.presence_penalty
            assert found[token] == pytest.approx([penalty, offset], abs=1e-6)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("cutoff", [{"top_k": 2}, {"top_p": 0.85}, {"min_p": 0.5}])
def test_cutoffs_count_only_what_the_constraint_allows(
    compile_constraint, vocabulary, engine, cutoff
):
    """No engine is told of a number's bounds, so each mask allows the likeliest digits."""
    schema = Constraint("json", '{"type": "integer", "minimum": 7, "maximum": 9}')
    guide = Guide(compile_constraint(schema, engine), vocabulary, 10)
    digits = {vocabulary.by_bytes[digit.encode()][0]: digit for digit in "123789"}
    everything = np.full(vocabulary.size, -60, np.float32)
    everything[list(digits)] = np.log([100, 100, 100, 5, 4, 1])
    picks = set()
    for seed in range(60):
        sampler = Sampler(Sampling(seed=seed, **cutoff), Sampling(), [1], vocabulary.size)
        ranked = sampler.ranked(guide, lambda tokens: everything[tokens].reshape(-1).copy())
        picks.add(digits[next(filter(guide.allows, ranked))])
    assert picks == {"7", "8"}
