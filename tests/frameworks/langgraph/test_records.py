"""What operators learn of a served graph's turns, tools and approvals."""

import json

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, PIIMiddleware

from agent_events.events import LlmResponse
from tests.frameworks.strict_model import call


async def pay(amount: int) -> str:
    """Pays, unless the amount is nothing."""
    if not amount:
        raise ValueError(amount)
    return f"Paid {amount}"


@pytest.mark.parametrize("middleware", [[], [PIIMiddleware("email", apply_to_output=True)]])
async def test_every_turn_has_its_requested_model_however_it_ended(serve, llm, middleware):
    async with serve(create_agent(llm, [pay], middleware=middleware)) as thread:
        events = []
        thread.app.bus.subscribe(lambda _, event: events.append(event))
        for said in ("refuse 400", "break", "cut", call("pay", amount=0)):
            assert (await thread.say(said)).has_failed
    turns = [each for each in events if isinstance(each, LlmResponse) and not each.partial]
    assert [turn.requested_model for turn in turns] == ["scripted-model"] * 4


async def test_an_approved_tool_has_one_span(serve, llm, otel):
    async with serve(
        create_agent(llm, [pay], middleware=[HumanInTheLoopMiddleware({"pay": True})])
    ) as thread:
        await thread.say(call("pay", amount=5))
        await thread.answer(True)
    assert [span.name for span in otel.spans()].count("execute_tool pay") == 1


async def test_an_edit_in_the_middlewares_own_words_is_what_reloads(serve, llm):
    async with serve(
        create_agent(llm, [pay], middleware=[HumanInTheLoopMiddleware({"pay": True})])
    ) as thread:
        await thread.say(call("pay", amount=900))
        edit = {"type": "edit", "edited_action": {"name": "pay", "args": {"amount": 75}}}
        assert (await thread.answer({"decisions": [edit]})).output.endswith("Paid 75")
        (made,) = (await thread.reload())[1]["toolCalls"]
    assert json.loads(made["function"]["arguments"]) == {"amount": 75}


async def test_only_the_decisions_that_the_middleware_allows_are_used(serve, llm):
    review = HumanInTheLoopMiddleware({"pay": {"allowed_decisions": ["approve"]}})
    async with serve(create_agent(llm, [pay], middleware=[review])) as thread:
        (asked,) = (await thread.say(call("pay", amount=5))).interrupts
        assert "editedArgs" not in asked["responseSchema"]["properties"]
        assert "did not approve" in (await thread.answer(False)).output


async def test_each_call_at_a_breakpoint_has_its_own_approval(serve, llm, model):
    async with serve(create_agent(llm, [pay], interrupt_before=["tools"])) as thread:
        assert (await thread.say(call("pay", amount=1) + "\n" + call("pay", amount=2))).questions == 2
        await thread.answer(False, True)
    assert [text for role, text in model.heard() if role == "tool"] == [
        "The user denied this call.",
        "Paid 2",
    ]
