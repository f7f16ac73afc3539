"""ADK's own kinds of agents, with the official AG-UI client."""

from contextlib import asynccontextmanager

import pytest
from google import adk
from google.adk.events import RequestInput
from google.adk.tools import ToolContext

from agent_events.agents import GoogleAdkAgent
from agent_events.server import App
from tests.frameworks import shop as shops
from tests.frameworks.chat import answer, chatting
from tests.frameworks.strict_model import call
from tests.frameworks.support import adk_model


@pytest.fixture
def serve(tmp_path):
    @asynccontextmanager
    async def serve(build):
        async with chatting(lambda shop: App(build(shop), tmp_path / "sessions.db"), tmp_path) as chat:
            yield chat

    return serve


async def test_an_adk_agent_that_was_transferred_to_goes_on_after_a_restart(serve):
    def build(shop):
        return adk.Agent(name="triage", model=adk_model(shop.url), sub_agents=[shops.google_adk(shop)])

    async with serve(build) as chat:
        await chat.send(call("transfer_to_agent", agent_name="shop"))
        await chat.restart()
        assert "Rain in Oslo" in await chat.says(call("get_weather", city="Oslo"))


async def test_adk_tools_get_the_context_and_the_users_state_of_other_threads(serve):
    def visit(tool_context: ToolContext) -> str:
        """Counts a visit."""
        tool_context.state["user:visits"] = tool_context.state.get("user:visits", 0) + 1
        return f"{tool_context.state['temp:greeting']} {tool_context.state['user:visits']}"

    async with serve(
        lambda shop: GoogleAdkAgent(shops.google_adk(shop, [visit]), context={"greeting": "Visit"})
    ) as chat:
        assert "Visit 1" in await chat.says(call("visit"))
        first = chat.thread, chat.messages
        chat.thread, chat.messages = "another", []
        assert "Visit 2" in await chat.says(call("visit"))
        chat.thread, chat.messages = first
        assert "Visit 3" in await chat.says(call("visit"))


async def test_an_adk_workflow_asks_for_input_and_gives_its_output(serve):
    def ask(node_input):
        yield RequestInput(message="Which size?", payload={"options": ["S", "M"]})

    def order(node_input):
        return {"size": node_input}

    async with serve(lambda shop: adk.Workflow(name="order", edges=[("START", ask, order)])) as chat:
        (asked,) = await chat.asks("A shirt")
        assert (asked["message"], asked["metadata"]["payload"]) == ("Which size?", {"options": ["S", "M"]})
        await chat.restart()
        assert (await chat.send(resume=[answer(asked, "M")]))["result"] == {"size": "M"}


async def test_an_adk_single_turn_agent_is_a_subagent(serve):
    def build(shop):
        helper = adk.Agent(
            name="helper", model=adk_model(shop.url), tools=shop.tools()[0], mode="single_turn"
        )
        return shops.google_adk(shop, sub_agents=[helper])

    async with serve(build) as chat:
        assert "Rain in Rome" in await chat.says(call("helper", request=call("get_weather", city="Rome")))
        (started,) = chat.of_type("SUBAGENT_STARTED")
        assert (started["parentToolCallId"], chat.roles) == (
            chat.calls[0]["id"],
            ["user", "assistant", "tool", "assistant"],
        )
        assert sum(usage["inputTokens"] for usage in chat.events[-1]["usage"]) == 400


async def test_an_adk_task_agent_talks_with_the_user_until_it_is_done(serve):
    def build(shop):
        return shops.google_adk(
            shop, sub_agents=[adk.Agent(name="helper", model=adk_model(shop.url), mode="task")]
        )

    async with serve(build) as chat:
        await chat.says(call("helper", request="Ask the size"))
        assert await chat.says("M") == "You said: M"
        assert shops.PROMPT not in chat.model.prompt()
        await chat.says(call("finish_task", result="Size M"))
        assert (shops.PROMPT in chat.model.prompt(), "Size M" in str(chat.model.heard())) == (True, True)
