import numpy as np
import pytest

from castwell.grammars.decoding.guide import Guide
from castwell.models.loading.hardware import usable_cores
from castwell.models.protocol import Sampling
from castwell.models.sampling.sampler import Sampler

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
    assert [picks.count(token) / len(picks) for token in TOKENS] == pytest.approx(
        weights / np.sum(weights), abs=0.03
    )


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
    ranked = Sampler(Sampling(**settings), Sampling(temperature=0), [1001], vocabulary.size).ranked(
        guide, logits
    )
    assert [next(ranked) for _ in order] == order


def test_a_container_quota_limits_the_threads(tmp_path):
    (tmp_path / "cpu.max").write_text("max 100000\n")
    assert usable_cores(tmp_path) == usable_cores(tmp_path / "nowhere")
    (tmp_path / "cpu.max").write_text("150000 100000\n")
    assert usable_cores(tmp_path) == 1
