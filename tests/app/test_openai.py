"""The `/v1` routes, through OpenAI's own client."""

import openai
import pytest
from pydantic import BaseModel

from tests.support import MODEL

ASK = {"model": MODEL, "messages": [{"role": "user", "content": "Ada Lovelace was born in 1815."}], "temperature": 0}


class Person(BaseModel):
    name: str
    year: int


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client:
        yield client


def test_parse(client):
    assert [model.id for model in client.models.list()] == [MODEL]
    completion = client.chat.completions.parse(**ASK, response_format=Person)
    assert completion.choices[0].message.parsed == Person(name="Ada Lovelace", year=1815)


def test_a_stream_of_free_text_joins_to_the_same_answer(client):
    whole = client.chat.completions.create(**ASK, max_completion_tokens=12)
    *chunks, last = client.chat.completions.create(
        **ASK, max_tokens=12, stream=True, stream_options={"include_usage": True}
    )
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == whole.choices[0].message.content
    assert chunks[-1].choices[0].finish_reason == whole.choices[0].finish_reason
    assert last.usage.completion_tokens == whole.usage.completion_tokens


def test_structured_outputs(client):
    completion = client.chat.completions.create(**ASK, extra_body={"structured_outputs": {"regex": r"Born in \d{4}"}})
    assert completion.choices[0].message.content == "Born in 1815"


def test_an_unknown_model_is_a_404_that_names_the_served_one(client):
    with pytest.raises(openai.NotFoundError, match=MODEL):
        client.chat.completions.create(**ASK | {"model": "gpt"})
