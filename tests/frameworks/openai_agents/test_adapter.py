"""What is particular to the adapter for the OpenAI Agents SDK."""

from contextlib import asynccontextmanager

import agents
import pytest

from agent_events.server import App
from tests.frameworks import shop as shops
from tests.frameworks.chat import COLOUR_TOOL, answer, chatting
from tests.frameworks.strict_model import call


@pytest.fixture
def serve(tmp_path):
    @asynccontextmanager
    async def serve(build):
        async with chatting(lambda shop: App(build(shop), tmp_path / "sessions.db"), tmp_path) as chat:
            yield chat

    return serve


@pytest.mark.parametrize("wrapped", [lambda agent: agent, agents.handoff], ids=["agent", "handoff"])
async def test_an_openai_agent_that_was_handed_to_has_the_clients_tools_and_approvals(serve, wrapped):
    def build(shop):
        clerk = shops.openai_agents(shop)
        return agents.Agent("triage", model=clerk.model, handoffs=[wrapped(clerk)])

    async with serve(build) as chat:
        chat.model.after_a_transfer = call("refund", amount=42) + "\n" + call("set_colour", colour="red")
        (asked,) = await chat.asks(call("transfer_to_shop"), tools=[COLOUR_TOOL])
        assert [step["stepName"] for step in chat.of_type("STEP_STARTED")] == ["triage", "shop"]
        await chat.restart()
        chat.add_result(chat.calls[-1]["id"], "It is red")
        await chat.says(resume=[answer(asked, True)], tools=[COLOUR_TOOL])
        assert (chat.shop.refunds, shops.PROMPT in chat.model.prompt()) == ([42], True)


async def test_an_approval_inside_an_openai_agent_that_is_a_tool(serve):
    def build(shop):
        clerk = shops.openai_agents(shop)
        return agents.Agent("boss", model=clerk.model, tools=[clerk.as_tool("delegate", "Asks the clerk.")])

    async with serve(build) as chat:
        (asked,) = await chat.asks(call("delegate", input=call("refund", amount=42)))
        await chat.restart()
        assert "Refunded 42" in await chat.says(resume=[answer(asked, True)])
        assert (chat.shop.refunds, chat.roles) == ([42], ["user", "assistant", "tool", "assistant"])
