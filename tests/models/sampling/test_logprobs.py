"""Confidence is a share of what the constraint allows."""

import json

import numpy as np
import pytest

from castwell.grammars.constraint import Constraint
from castwell.grammars.decoding.guide import Guide
from castwell.models.sampling.logprobs import Scorer


@pytest.mark.parametrize("engine", ["llguidance", "cursor"])
def test_confidence_holds_where_the_model_wanted_something_else(
    compile_constraint, vocabulary, engine
):
    compiled = compile_constraint(Constraint("json", json.dumps({"enum": [1, 2]})), engine)
    guide = Guide(compiled, vocabulary, budget=8)
    logits = np.full(vocabulary.size, -15, np.float32)
    for text, logit in {b"Well": 20, b"1": np.log(3), b"2": 0}.items():
        logits[vocabulary.by_bytes[text][0]] = logit
    logits[vocabulary.by_bytes[b"x"][0]] = 5

    scorer = Scorer(guide, alternatives=None, gives_confidence=True)
    scorer.before_token(logits)
    assert guide.offer(vocabulary.by_bytes[b"1"][0])
    scorer.after_token()
    assert scorer.confidence() == {"": pytest.approx(0.75, abs=0.001)}
