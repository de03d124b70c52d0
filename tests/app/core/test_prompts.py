"""What the model is told of a schema and of choices."""

import json
import math
import random
from datetime import date
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from castwell.app.core.labels import in_plain_words, with_and_without_input
from castwell.app.core.outline import outline
from castwell.app.core.scoring import without_longer_texts
from castwell.models.chat.prompt import ChatPrompt
from tests.grammars import samples
from tests.support import record


class Part(BaseModel):
    name: str = Field(description="As printed")
    count: int = Field(1, ge=1)
    parts: list[Part]


class Order(BaseModel):
    """Read the order."""

    due: date | None
    state: Literal["sent", "new"]
    parts: list[Part]


def test_a_schema_is_shown_as_its_fields():
    assert outline(json.dumps(Order.model_json_schema()), 1000).splitlines() == [
        "Read the order.",
        "",
        "Answer in JSON with these fields:",
        "- due (string or null, format date)",
        "- state",
        "- parts (array of object)",
        "  - name: As printed",
        "  - count (integer, minimum 1, default 1, optional)",
        "  - parts (array of object)",
        "    - the same fields as in parts",
        "Terms that may come up: new, sent.",
    ]


def test_any_schema_has_an_outline_within_the_limit():
    rng = random.Random(0)
    malformed = [{"properties": 1, "$ref": [], "anyOf": {}, "type": [[]]}, {"$ref": "#"}, None]
    wide = record(**{f"key{number}": {"$ref": "#"} for number in range(30_000)})
    for schema in [*malformed, wide, *(samples.schema(rng) for _ in range(300))]:
        text = outline(json.dumps(schema), 500)
        assert "Answer in JSON" in text
        assert len(text) <= 500


@pytest.mark.parametrize(
    ("text", "blank"),
    [
        ("Classify this email: I was charged twice.", "Classify this email: "),
        ("Say what it is about.\n\nMy card.\n\nThanks", "Say what it is about.\n\n"),
        ("Which team is this for?\nThe app crashes.", "Which team is this for?\n"),
        ("How do I change my PIN?\n\nThanks", ""),
        ("Which planet is largest?", ""),
        ("Subject: refund\n\nIt broke.", ""),
    ],
)
def test_a_blank_input_keeps_only_the_instruction(text, blank):
    system = {"role": "system", "content": "Be brief."}
    prompt = ChatPrompt([system, {"role": "user", "content": text}])
    same, blanked = with_and_without_input(prompt, ["a", "b"], may_fold=False)
    assert (same, blanked.messages) == (prompt, [system, {"role": "user", "content": blank}])
    folded, blanked = with_and_without_input(prompt, ["a", "b"], may_fold=True)
    assert folded.messages == [{"role": "user", "content": f"Be brief.\n\n{text}"}]
    assert blanked.messages == [{"role": "user", "content": f"Be brief.\n\n{blank}"}]


def test_without_an_instruction_the_words_of_many_choices_stand_in_for_one():
    choices = [f"{word}_{number}" for word in ("leaf", "root", "seed") for number in range(6)]
    _, blanked = with_and_without_input(ChatPrompt(document="Hm."), choices, may_fold=True)
    assert "leaf, root, seed" in blanked.messages[0]["content"]


def test_choices_are_scored_as_words_unless_two_would_be_the_same():
    choices = ["card_fee", "LOST_CARD", "newCard", "New York", "iPhone", "USA"]
    words = [" card fee", " lost card", " new card", " New York", " iPhone", " USA"]
    assert in_plain_words(choices) == words
    assert in_plain_words(["a_b", "a b"]) == [" a_b", " a b"]


def test_a_choice_does_not_get_the_chance_of_a_longer_one():
    spellings = [(b"a", b"b", b"c"), (b"a",), (b"a", b"b"), (b"a", b"d"), (b"e",)]
    logprobs = [math.log(chance) for chance in (0.1, 0.8, 0.5, 0.2, 0.2)]
    own = [math.exp(logprob) for logprob in without_longer_texts(spellings, logprobs)]
    assert own == pytest.approx([0.1, 0.1, 0.4, 0.2, 0.2])
