"""`/v1/decisions`, through OpenAI's SDK."""

import openai
import pytest

from tests.support import MODEL

pytestmark = pytest.mark.model

SUBJECT = {
    "type": "choice",
    "name": "subject",
    "instructions": "What is this about?",
    "choices": [{"value": "cooking"}, {"value": "football"}, {"value": "astronomy"}],
}
DESCRIBED = {
    "type": "choice",
    "instructions": [{"type": "input_text", "text": "What is this about?"}],
    "choices": [
        {"value": True, "description": "stars and planets in the night sky"},
        {"value": "true", "description": "recipes for baking bread and cakes"},
    ],
}
MOOD = {
    "type": "score",
    "instructions": "How does the writer feel?",
    "levels": [{"label": "terrible"}, {"label": "fine"}, {"label": "wonderful"}],
}
PREDICATE = {"type": "predicate", "name": "sky", "instructions": "The text is about the sky."}


@pytest.fixture
def decide(server):
    # Strict validation holds the reply to the SDK's own types.
    client = openai.OpenAI(
        base_url=f"{server.url}/v1", api_key="-", _strict_response_validation=True
    )
    with client:
        yield lambda given, *questions: client.decisions.create(
            model=MODEL, input=given, questions=questions
        )


def test_each_kind_of_question_is_answered_from_the_input(decide):
    questions = SUBJECT, DESCRIBED, MOOD, PREDICATE
    stars = decide("I loved seeing Saturn and the stars through a great telescope!", *questions)
    cake = decide("I hate this awful cake recipe. The oven burnt it all.", *questions)
    assert [answer.choice for answer in stars.answers[:2]] == ["astronomy", True]
    assert [answer.choice for answer in cake.answers[:2]] == ["cooking", "true"]
    assert stars.answers[2].score > cake.answers[2].score

    subject, _, mood, predicate = stars.answers
    assert (subject.name, mood.name, predicate.name) == ("subject", None, "sky")
    assert sum(each.probability for each in subject.probabilities) == pytest.approx(1)
    assert subject.confidence == subject.probabilities[2].probability
    mean = sum(level.value * level.probability for level in mood.probabilities)
    assert mood.score == pytest.approx(mean)
    assert 0 < predicate.probability < 1
    assert stars.usage.total_tokens == stars.usage.input_tokens + stars.usage.output_tokens


def test_messages_json_and_tool_results_are_input(decide):
    given = [
        {"role": "developer", "content": "Be fair."},
        {"role": "user", "content": [{"type": "input_json", "data": {"page": 4}}]},
        {"type": "function_call", "call_id": "1", "name": "read", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": "The striker scored a goal."},
    ]
    assert decide(given, SUBJECT).answers[0].choice == "football"


def test_what_cannot_be_answered_is_refused_by_name(decide):
    image = {"type": "input_image", "image_url": "data:image/png;base64,"}
    with pytest.raises(
        openai.UnprocessableEntityError, match=r"`input\.0\.content\.0\.image_url`: is empty"
    ):
        decide([{"role": "user", "content": [image]}], PREDICATE)
    with pytest.raises(openai.UnprocessableEntityError, match="same value"):
        decide("Hello", SUBJECT | {"choices": [{"value": "a"}, {"value": "a"}]})
