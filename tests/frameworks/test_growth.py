"""What a run stores does not grow with its thread, even where the prompt changes with each request."""

from unittest.mock import Mock

import agents
import pydantic_ai
import pytest
from google import adk
from google.adk.tools import FunctionTool
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, dynamic_prompt
from langgraph.checkpoint.memory import InMemorySaver

from agent_events.core.ids import new_id
from agent_events.frameworks.shared import conversation
from tests.frameworks.parity import YES
from tests.frameworks.strict_model import call, strict_model
from tests.frameworks.support import adk_model, chat_openai, client, pydantic_model
from tests.frameworks.thread import served

LONG_MESSAGE = "word " * 40_000


def prompt(*_):
    return f"The time is {new_id()}."


def refund() -> str:
    """Pays money back."""
    return "Refunded"


def langgraph(url, **options):
    middleware = [dynamic_prompt(lambda request: prompt()), HumanInTheLoopMiddleware({"refund": True})]
    return create_agent(chat_openai(url), [refund], middleware=middleware, **options)


def pydantic(url):
    agent = pydantic_ai.Agent(pydantic_model(url), tools=[pydantic_ai.Tool(refund, requires_approval=True)])
    agent.system_prompt(dynamic=True)(lambda: prompt())
    return agent


def openai_agents(url):
    return agents.Agent(
        "shop",
        instructions=lambda context, agent: prompt(),
        model=agents.OpenAIChatCompletionsModel("scripted-model", client(url)),
        tools=[agents.function_tool(refund, needs_approval=True)],
    )


def google_adk(url):
    tools = [FunctionTool(refund, require_confirmation=True)]
    return adk.Agent(name="shop", instruction=prompt, model=adk_model(url), tools=tools)


BUILDERS = {
    "langgraph": langgraph,
    "langgraph in memory": lambda url: langgraph(url, checkpointer=InMemorySaver()),
    "pydantic-ai": pydantic,
    "openai-agents": openai_agents,
    "google-adk": google_adk,
}


@pytest.mark.parametrize("name", BUILDERS)
async def test_a_late_exchange_stores_and_replays_no_more_than_an_early_one(name, tmp_path, monkeypatch):
    sizes, replays = [], []
    monkeypatch.setattr(conversation, "put_back", replay := Mock(wraps=conversation.put_back))

    def measure(_, event):
        if not getattr(event, "partial", False):
            sizes[-1] += len(event.model_dump_json())

    async with strict_model() as model, served(lambda: BUILDERS[name](model.url), tmp_path) as thread:
        await thread.say(LONG_MESSAGE)
        thread.app.bus.subscribe(measure)
        for _ in range(8):
            sizes.append(0)
            await thread.say(call("refund"))
            assert "Refunded" in (await thread.answer(YES)).output
            await thread.say("Thanks")
            replays.append(replay.call_count - sum(replays))
    assert "The time is" in model.prompt()
    assert sizes[-1] < 1.1 * sizes[1]
    assert 0 < replays[-1] <= replays[1]
    assert max(sizes) < len(LONG_MESSAGE)
