import json
import random

import pytest

from castwell.app.api import native
from castwell.app.api.parsing import count_values, parse
from castwell.app.core.errors import ServiceError
from castwell.app.core.settings import Settings
from castwell.grammars.constraint import Constraint
from castwell.models.chat.prompt import ChatPrompt, TextPrompt


def random_json(rng, depth=0):
    text = "".join(rng.choices('a,[{"\\]}:é', k=rng.randrange(6)))
    size = rng.randint(1, 4)
    match rng.randrange(4 if depth < 4 else 2):
        case 0:
            return text
        case 1:
            return rng.choice([1.5, None, True])
        case 2:
            return [random_json(rng, depth + 1) for _ in range(size)]
    return {f"{text}{number}{text}": random_json(rng, depth + 1) for number in range(size)}


def values_in(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return 1 + sum(map(values_in, value))
    return 1


def test_values_are_counted_without_decoding():
    rng = random.Random(0)
    for _ in range(500):
        value = random_json(rng)
        text = json.dumps(value, ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1]))
        assert count_values(text.encode()) == values_in(value), text


def parsed(model, **fields):
    return parse(json.dumps(fields).encode(), 1, model)[0]


def test_a_body_becomes_a_request_with_the_server_s_defaults():
    body = parsed(native.JsonRequest, prompt="Ada", schema=True, cache_salt="s", extra_keys=False)
    request = body.to_request(Settings(on_length="close", extra_keys=True, describe_schema=False))
    assert request.prompts == [ChatPrompt(document="Ada", cache_salt="s")]
    assert request.constraint == Constraint("json", "true", extra_keys=False)
    assert request.budget.on_length == "close"
    assert not request.describe_schema


def test_a_raw_prompt_is_a_text_to_continue():
    body = parsed(native.RegexRequest, prompt="Ada", regex="a", raw=True)
    assert body.to_request(Settings()).prompts == [TextPrompt("Ada")]


@pytest.mark.parametrize("fields", [{}, {"regex": "a", "choices": ["a"]}])
def test_a_check_takes_exactly_one_constraint(fields):
    listed = "`schema`, `regex`, `grammar`, `name` and `choices`"
    with pytest.raises(ServiceError, match=f"give exactly one of {listed}"):
        parsed(native.CheckRequest, **fields)
