"""A tool loop and a typed answer through openai-agents and LiteLLM, with their telemetry off.

Each is one test, as importing it takes seconds in every process that runs one.
"""

import importlib
import json

import openai
import pytest
from pydantic import BaseModel

from tests.support import MODEL, record

pytestmark = pytest.mark.model

ADA = "Ada Lovelace was born in 1815."
OSLO = "What is the weather in Oslo?"


class Person(BaseModel):
    name: str
    year: int


def get_weather(city: str) -> str:
    """Get the weather in a city."""
    return {"Oslo": "Sunny, 21 degrees"}[city]


async def test_openai_agents(server, monkeypatch):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    agents = importlib.import_module("agents")

    async def run(question, model, tool_choice=None, **options):
        settings = agents.ModelSettings(temperature=0, max_tokens=40, tool_choice=tool_choice)
        agent = agents.Agent("Assistant", model=model, model_settings=settings, **options)
        whole = await agents.Runner.run(agent, question)
        streamed = agents.Runner.run_streamed(agent, question)
        async for _ in streamed.stream_events():
            pass
        assert streamed.final_output == whole.final_output
        return whole.final_output

    async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="none") as client:
        for kind in (agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel):
            model = kind(MODEL, client)
            person = await run(ADA, model, output_type=Person)
            assert person == Person(name="Ada Lovelace", year=1815)
            # The small model seldom calls unasked. After a call, the agent lets it choose.
            tools = [agents.function_tool(get_weather)]
            assert "21" in await run(OSLO, model, "required", tools=tools)


def test_litellm(server, monkeypatch):
    monkeypatch.setenv("LITELLM_OFFLINE_MODE", "true")  # or importing it fetches a list of prices
    monkeypatch.setenv("LITELLM_MODE", "PRODUCTION")  # or it reads any .env file
    litellm = importlib.import_module("litellm")
    function = {"name": "get_weather", "parameters": record(city={"type": "string"})}
    tools = [{"type": "function", "function": function | {"description": get_weather.__doc__}}]

    for provider, url in [("openai", f"{server.url}/v1"), ("anthropic", server.url)]:
        shared = {"model": f"{provider}/{MODEL}", "api_base": url, "api_key": "none"}
        shared["temperature"] = 0  # as Anthropic's, it asks for more tokens than the context has
        messages = [{"role": "user", "content": ADA}]
        typed = litellm.completion(**shared, messages=messages, response_format=Person)
        assert Person.model_validate_json(typed.choices[0].message.content).year == 1815

        messages = [{"role": "user", "content": OSLO}]
        shared |= {"messages": messages, "tools": tools}
        chunks = litellm.completion(**shared, tool_choice="required", stream=True)
        message = litellm.stream_chunk_builder(list(chunks)).choices[0].message
        (call,) = message.tool_calls
        result = get_weather(**json.loads(call.function.arguments))
        messages.append(message.model_dump())
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        assert "21" in litellm.completion(**shared).choices[0].message.content
