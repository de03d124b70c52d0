"""How a body's fields are classed, and what its errors say."""

import json
from typing import Annotated, ClassVar, Literal

import pytest

from castwell.app.api.bodies import Body, ByType, History
from castwell.app.api.foreign import ignored, refused, synonyms
from castwell.app.api.limits import items
from castwell.app.api.parsing import parse
from castwell.app.core.errors import ServiceError


class Text(Body):
    type: Literal["text", "plain"]
    text: str


class Count(History):
    type: Literal["count"]
    count: int = 3


Part = Annotated[Text | Count, ByType("text", {"audio": "the model cannot hear"})]


class Sample(Body):
    foreign: ClassVar = (
        ignored("user")
        | refused("no beams", "audio", best_of=(0, 1))
        | synonyms("size", "n_predict")
    )

    size: int = 7
    content: str | list[Part] = ""
    choice: Literal["auto"] | Part = "auto"
    prompt: Annotated[list[str], items(9)] | Annotated[list[int], items(9)] | None = None


def parsed(**fields):
    return parse(json.dumps(fields).encode(), 1, Sample)[0]


def test_what_asks_for_nothing_is_absent():
    assert parsed(size=None, unheard_of=None, user={"a": 1}, best_of=1, audio=[]) == Sample()
    (part,) = parsed(content=[{"type": "count", "count": None, "parsed": 1}]).content
    assert part.count == 3


def test_a_synonym_gives_way_to_the_field_itself():
    assert parsed(n_predict=2).size == parsed(n_predict=5, size=2).size == 2


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"best_of": 2}, "`best_of`: not supported: no beams"),
        ({"audio": {}}, "`audio`: not supported: no beams"),
        ({"content": 1}, "`content`: Input should be a valid string or a valid list"),
        ({"content": [1]}, "`content.0`: Input should be an object"),
        ({"content": [{}]}, "`content.0.text`: Field required"),
        ({"content": [{"type": "text", "text": "", "txt": ""}]}, "`content.0.txt`: unknown field"),
        (
            {"content": [{"text": ""}, {"type": "audio"}]},
            "`content.1.type`: `audio` is not supported: the model cannot hear",
        ),
        ({"choice": {"type": "x"}}, "`choice.type`: `x` is not one of `text`, `plain`, `count`"),
        ({"choice": {"type": [1]}}, "`choice.type`: must be one of `text`, `plain`, `count`"),
        ({"choice": "any"}, "`choice`: Input should be 'auto' or an object"),
        ({"prompt": [1, 2, {}]}, "`prompt.2`: Input should be a valid integer"),
    ],
)
def test_an_error_names_the_place_and_no_branch_of_a_union(fields, message):
    with pytest.raises(ServiceError) as raised:
        parsed(**fields)
    assert raised.value.message == message
    assert message.startswith(f"`{raised.value.param}`")
