"""The tap at a framework's model client, as the docs show it, sees what the framework loses."""

import agents
import pydantic_ai
import pytest
from google import adk
from langchain.agents import create_agent
from litellm.exceptions import MidStreamFallbackError
from openai import AsyncOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from agent_events import EventBus, encode, tap
from agent_events.testing import Script
from examples.replayed_model import ASKING, QUESTION, get_weather
from tests.frameworks.support import ASKED, adk_events, adk_model, chat_openai, model_url
from tests.support.examples import code_blocks, run_block
from tests.support.node import ag_ui_client


async def drain(stream):
    async for _ in stream:
        pass


def client_with(tapped):
    client = AsyncOpenAI()
    client.chat.completions.create = tapped(client.chat.completions.create)
    return client


async def openai_agents(url, tapped):
    model = agents.OpenAIChatCompletionsModel("m", openai_client=client_with(tapped))
    agent = agents.Agent("forecaster", model=model, tools=[agents.function_tool(get_weather)])
    await drain(agents.Runner.run_streamed(agent, QUESTION).stream_events())


async def pydantic(url, tapped):
    model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client_with(tapped)))
    async with pydantic_ai.Agent(model, tools=[get_weather]).run_stream_events(QUESTION) as events:
        await drain(events)


async def langgraph(url, tapped):
    model = chat_openai(url, async_client=client_with(tapped).chat.completions)
    await drain(create_agent(model, [get_weather]).astream(ASKED, stream_mode="messages"))


async def google_adk(url, tapped):
    model = adk_model(url)
    model.llm_client.acompletion = tapped(model.llm_client.acompletion)
    with pytest.raises(MidStreamFallbackError):  # LiteLLM notices the cut too
        await drain(await adk_events(adk.Agent(name="forecaster", model=model, tools=[get_weather])))


@pytest.mark.parametrize("framework", [openai_agents, pydantic, langgraph, google_adk])
async def test_the_providers_own_turns_are_published(framework, monkeypatch):
    cut = Script("chatcmpl-2").reasoning("Hm.").text("It is ").cut()
    monkeypatch.setenv("OPENAI_BASE_URL", url := model_url(ASKING, cut))
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    names = {"tap": tap}
    await run_block(code_blocks("docs/wrapping.md")[-1], names)
    run = EventBus().run()
    events = run.subscribe()
    async with run:
        await framework(url, lambda create: names["tapped"](create, run))
    asking, result, answer = run.history
    assert (asking.response_id, asking.calls[0].arguments) == ("chatcmpl-1", '{"city": "Oslo"}')
    assert (result.call_id, answer.reasoning, answer.finish_reason) == ("call_1", "Hm.", "error")
    assert ag_ui_client([frame async for frame in encode(events, "ag-ui")])["ending"]["type"] == "RUN_ERROR"
